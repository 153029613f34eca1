/* Choosing each row's experts, a warp a row, and mixing their outputs. */
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/numbers.cuh"
#include "kernels/ranking.h"

static_assert(MAX_CHOSEN_EXPERTS <= 2 * WARP, "a lane keeps two of a row's choices");

struct Greater {
    INLINE unsigned long long operator()(unsigned long long a, unsigned long long b) const
    {
        return a > b ? a : b;
    }
};

struct Softmax {
    float max, sum;

    INLINE float of(float logit) const
    {
        return fast_exp(logit - max) / sum;
    }
};

/* By a warp, over logit_at(0) to logit_at(n - 1). */
template <typename LogitAt> INLINE Softmax warp_softmax(int n, LogitAt logit_at)
{
    float max = -INFINITY, sum = 0;
    for (int i = lane(); i < n; i += WARP)
        max = fmaxf(max, logit_at(i));
    max = across_lanes(max, Largest());
    for (int i = lane(); i < n; i += WARP)
        sum += fast_exp(logit_at(i) - max);
    return {max, across_lanes(sum, Sum())};
}

/* Each round takes the best expert below the last round's. `softmaxes` is optional. */
static __global__ void route_rows(int32_t *chosen, float *weights, Softmax *softmaxes,
                                  const float *logits, size_t rows, int n, int k, bool renormalizes)
{
    size_t row = thread_number() / WARP;
    if (row >= rows)
        return;
    const float *x = logits + row * n;
    unsigned long long last = ~0ULL;
    int early = 0, late = 0; /* Choices lane() and WARP + lane(). */
    for (int j = 0; j < k; j++) {
        unsigned long long best = 0;
        for (int e = lane(); e < n; e += WARP)
            if (rank_of_entry(x[e], e) < last)
                best = Greater()(best, rank_of_entry(x[e], e));
        last = across_lanes(best, Greater());
        early = j == lane() ? id_of_rank(last) : early;
        late = j == WARP + lane() ? id_of_rank(last) : late;
    }
    Softmax softmax = warp_softmax(n, [=](int e) { return x[e]; });
    if (softmaxes && lane() == 0)
        softmaxes[row] = softmax;
    if (renormalizes)
        softmax = warp_softmax(k, [=](int j) { return x[j < WARP ? early : late]; });
    for (int j = lane(); j < k; j += WARP) {
        chosen[row * k + j] = j < WARP ? early : late;
        weights[row * k + j] = softmax.of(x[j < WARP ? early : late]);
    }
}

/* A thread sums one expert's counts and probabilities over one part of the rows. */
static __global__ void tally_parts(float *parts, const Softmax *softmaxes, const float *logits,
                                   const int32_t *chosen, const int32_t *uses, int rows, int n,
                                   int k, int n_parts)
{
    auto [part, e] = own_cell<1>(n);
    if (part >= size_t(n_parts))
        return;
    float count = 0, mass = 0;
    size_t each = CEIL_DIV(rows, n_parts), end = MIN(size_t(rows), (part + 1) * each);
    for (size_t row = part * each; row < end; row++) {
        auto use = float(uses[row]);
        for (int j = 0; j < k; j++)
            count += chosen[row * k + j] == e ? use : 0;
        mass = fmaf(use, softmaxes[row].of(logits[row * n + e]), mass);
    }
    parts[2 * part * n + e] = count;
    parts[(2 * part + 1) * n + e] = mass;
}

/* The parts take the workspace's first half, and the softmaxes of as many rows as fit its second.
 */
void cuda_route(Device *device, Tensor chosen, Tensor weights, Tensor tally, Tensor logits,
                Tensor uses, bool renormalizes)
{
    const int n = logits.cols, k = chosen.cols, most = WORKSPACE_BYTES / 2 / sizeof(Softmax);
    assert(!logits.padding && n <= MAX_EXPERTS && k <= MAX_CHOSEN_EXPERTS);
    auto *parts = static_cast<float *>(gpu_of(device).workspace);
    void *softmaxes = tally.data ? parts + WORKSPACE_BYTES / 2 / sizeof(float) : nullptr;
    if (tally.data && !logits.rows)
        cuda_zero(device, tally);
    for (int first = 0; first < logits.rows; first += most) {
        int rows = MIN(most, logits.rows - first), n_parts = column_sum_parts(size_t(rows), 2 * n);
        void *x = tensor_rows(logits, first, rows).data;
        void *ids = tensor_rows(chosen, first, rows).data;
        launch(device, route_rows, thread_each(size_t(rows) * WARP), ids,
               tensor_rows(weights, first, rows).data, softmaxes, x, rows, n, k, renormalizes);
        if (!tally.data)
            continue;
        launch(device, tally_parts, thread_each(size_t(n_parts) * n), parts, softmaxes, x, ids,
               static_cast<int32_t *>(uses.data) + first, rows, n, k, n_parts);
        finish_column_sums(device,
                           {tensor_place(tensor_shape(F32, 1, 2 * n), tally.data, 0), first > 0},
                           parts, n_parts);
    }
}

/* Two softmaxes' backwards, p (dp - p . dp), add up: the balance term's, and the weights', which
 * runs over the chosen experts alone if they are renormalized. */
template <typename T>
__global__ void route_rows_backward(T *dlogits, const float *dweights, const float *slopes,
                                    const float *logits, const int32_t *chosen, const int32_t *uses,
                                    size_t rows, int n, int k, bool renormalizes)
{
    size_t row = thread_number() / WARP;
    if (row >= rows)
        return;
    const float *x = logits + row * n, *dw = dweights + row * k;
    const int32_t *best = chosen + row * k;
    Softmax all = warp_softmax(n, [=](int e) { return x[e]; }), weights = all;
    if (renormalizes)
        weights = warp_softmax(k, [=](int j) { return x[best[j]]; });
    float use = slopes ? float(uses[row]) : 0, mean_slope = 0, mean_dw = 0;
    for (int e = lane(); slopes && e < n; e += WARP)
        mean_slope = fmaf(all.of(x[e]), slopes[e], mean_slope);
    for (int j = lane(); j < k; j += WARP)
        mean_dw = fmaf(weights.of(x[best[j]]), dw[j], mean_dw);
    mean_slope = across_lanes(mean_slope, Sum());
    mean_dw = across_lanes(mean_dw, Sum());
    for (int e = lane(); e < n; e += WARP) {
        int place = -1;
        for (int j = 0; j < k; j++)
            place = best[j] == e ? j : place;
        float d = slopes ? all.of(x[e]) * use * (slopes[e] - mean_slope) : 0;
        if (place >= 0 || !renormalizes)
            d = fmaf(weights.of(x[e]), (place < 0 ? 0 : dw[place]) - mean_dw, d);
        dlogits[row * n + e] = narrow<T>(d);
    }
}

void cuda_route_backward(Device *device, Tensor dlogits, Tensor dweights, Tensor slopes,
                         Tensor logits, Tensor chosen, Tensor uses, bool renormalizes)
{
    assert(!logits.padding && !dlogits.padding);
    with_type(dlogits.dtype, [&](auto element) {
        launch(device, route_rows_backward<decltype(element)>,
               thread_each(size_t(logits.rows) * WARP), dlogits.data, dweights.data, slopes.data,
               logits.data, chosen.data, uses.data, logits.rows, logits.cols, chosen.cols,
               renormalizes);
    });
}

template <typename T, int N>
__global__ void mix_rows(T *y, const T *z, const int32_t *places, const float *weights,
                         const T *residual, size_t rows, int cols, int k)
{
    auto [row, col] = own_cell<N>(cols);
    if (row >= rows)
        return;
    Floats<N> sum = {};
    for (int j = 0; j < k; j++) {
        int place = places[row * k + j];
        if (place < 0)
            continue;
        float weight = weights ? weights[row * k + j] : 1;
        Floats<N> term = load<N>(z + size_t(place) * cols + col);
        UNROLL
        for (int i = 0; i < N; i++)
            sum.at[i] = fmaf(term.at[i], weight, sum.at[i]);
    }
    size_t at = row * cols + col;
    store(y + at, residual ? sum + load<N>(residual + at) : sum);
}

void cuda_mix(Device *device, Tensor y, Tensor z, Tensor places, Tensor weights, Tensor residual)
{
    with_layout(y.dtype, rows_hold_vectors({y, z, residual}), [&](auto element, auto n) {
        launch(device, mix_rows<decltype(element), decltype(n)::value>, thread_each(y.size / n),
               y.data, z.data, places.data, weights.data, residual.data, y.rows, y.cols,
               places.cols);
    });
}

/* A warp for each choice of each row. */
template <typename T, int N>
__global__ void mix_rows_backward(T *dz, float *dweights, const T *dy, const T *z,
                                  const int32_t *places, const float *weights, size_t choices,
                                  int cols, int k)
{
    size_t choice = thread_number() / WARP;
    if (choice >= choices)
        return;
    int place = places[choice];
    float weight = weights[choice], dot = 0;
    dy += choice / k * cols;
    for (int col = lane() * N; place >= 0 && col < cols; col += WARP * N) {
        size_t at = size_t(place) * cols + col;
        Floats<N> d = load<N>(dy + col), out = load<N>(z + at);
        UNROLL
        for (int i = 0; i < N; i++) {
            dot = fmaf(d.at[i], out.at[i], dot);
            d.at[i] *= weight;
        }
        store(dz + at, d);
    }
    dot = across_lanes(dot, Sum());
    if (lane() == 0)
        dweights[choice] = dot;
}

void cuda_mix_backward(Device *device, Tensor dz, Tensor dweights, Tensor dy, Tensor z,
                       Tensor places, Tensor weights)
{
    size_t choices = size_t(dy.rows) * size_t(places.cols);
    with_layout(dy.dtype, rows_hold_vectors({dz, dy, z}), [&](auto element, auto n) {
        launch(device, mix_rows_backward<decltype(element), decltype(n)::value>,
               thread_each(choices * WARP), dz.data, dweights.data, dy.data, z.data, places.data,
               weights.data, choices, dy.cols, places.cols);
    });
}
