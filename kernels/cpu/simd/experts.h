/* Choosing each row's experts, and mixing their outputs. */
#pragma once

#include "kernels/cpu/simd/cells.h"
#include "kernels/cpu/top_k.h"

/* p may be x. */
static void row_softmax(float *p, const float *x, int n)
{
    Vec max = splat(row_max(x, n)), sum = splat(0);
    for (int i = 0; i < n; i += LANES) {
        Vec weight = keep_some(vexp(vsub(load_some(x + i, n - i), max)), n - i, 0);
        store_some(p + i, weight, n - i);
        sum = vadd(sum, weight);
    }
    row_scale(floats(p), floats(p), 1 / lane_sum(sum), n);
}

static void softmax_of_chosen(float *weights, const float *x, const int32_t *chosen, int k)
{
    for (int j = 0; j < k; j++)
        weights[j] = x[chosen[j]];
    row_softmax(weights, weights, k);
}

static void tally_experts(Tensor tally, Tensor chosen, const float *probs, const int32_t *uses)
{
    double counts[MAX_EXPERTS] = {0}, masses[MAX_EXPERTS] = {0};
    for (int row = 0; row < chosen.rows; row++, probs += tally.cols) {
        for (int j = 0; j < chosen.cols; j++)
            counts[ids_of_row(chosen, row)[j]] += uses[row];
        for (int e = 0; e < tally.cols; e++)
            masses[e] += (double)uses[row] * probs[e];
    }
    for (int e = 0; e < tally.cols; e++) {
        row_of(tally, 0)[e] = (float)counts[e];
        row_of(tally, 1)[e] = (float)masses[e];
    }
}

static void route(Device *device, Tensor chosen, Tensor weights, Tensor tally, Tensor logits,
                  Tensor uses, bool renormalizes)
{
    int n = logits.cols, k = chosen.cols;
    assert(n <= MAX_EXPERTS && k <= MAX_CHOSEN_EXPERTS);
    float *probs = host_workspace(device, logits.size);
    PARALLEL_FOR(device, logits.size * 16)
    for (int row = 0; row < logits.rows; row++) {
        const float *x = row_of(logits, row);
        float *p = probs + (size_t)row * (size_t)n;
        int32_t *best = ids_of_row(chosen, row);
        find_largest(best, k, x, n);
        row_softmax(p, x, n);
        for (int j = 0; j < k; j++)
            row_of(weights, row)[j] = p[best[j]];
        if (renormalizes)
            softmax_of_chosen(row_of(weights, row), x, best, k);
    }
    if (tally.data)
        tally_experts(tally, chosen, probs, uses.data);
}

/* Turns d from the gradient of a softmax p into that of its logits. */
static void row_softmax_backward(float *d, const float *p, int n)
{
    Vec mean = splat(row_dot(floats(d), floats(p), n));
    for (int i = 0; i < n; i += LANES)
        store_some(d + i, vmul(load_some(p + i, n - i), vsub(load_some(d + i, n - i), mean)),
                   n - i);
}

static void route_backward(Device *device, Tensor dlogits, Tensor dweights, Tensor slopes,
                           Tensor logits, Tensor chosen, Tensor uses, bool renormalizes)
{
    int n = logits.cols, k = chosen.cols;
    assert(n <= MAX_EXPERTS && k <= MAX_CHOSEN_EXPERTS);
    PARALLEL_FOR(device, logits.size * 16)
    for (int row = 0; row < logits.rows; row++) {
        float p[MAX_EXPERTS], d[MAX_EXPERTS], dchosen[MAX_CHOSEN_EXPERTS];
        const int32_t *best = ids_of_row(chosen, row);
        memcpy(dchosen, row_of(dweights, row), (size_t)k * sizeof *dchosen);
        if (slopes.data)
            row_scale(floats(d), cells_of(slopes), (float)((int32_t *)uses.data)[row], n);
        else
            memset(d, 0, (size_t)n * sizeof *d);
        for (int j = 0; j < k && !renormalizes; j++)
            d[best[j]] += dchosen[j];
        row_softmax(p, row_of(logits, row), n);
        row_softmax_backward(d, p, n);
        if (renormalizes) {
            softmax_of_chosen(p, row_of(logits, row), best, k);
            row_softmax_backward(dchosen, p, k);
            for (int j = 0; j < k; j++)
                d[best[j]] += dchosen[j];
        }
        row_convert(cells_at(dlogits, row, 0), floats(d), n);
    }
}

static void mix(Device *device, Tensor y, Tensor z, Tensor places, Tensor weights, Tensor residual)
{
    PARALLEL_FOR(device, y.size * (size_t)places.cols)
    for (int row = 0; row < y.rows; row++) {
        const int32_t *place = ids_of_row(places, row);
        for (int i = 0, n = y.cols; i < n; i += LANES) {
            Vec sum = splat(0);
            for (int j = 0; j < places.cols; j++)
                if (place[j] >= 0)
                    sum = vfma(read_cells(cells_at(z, place[j], 0), i, n - i),
                               splat(weights.data ? row_of(weights, row)[j] : 1), sum);
            if (residual.data)
                sum = vadd(sum, read_cells(cells_at(residual, row, 0), i, n - i));
            write_cells(cells_at(y, row, 0), i, sum, n - i);
        }
    }
}

static void mix_backward(Device *device, Tensor dz, Tensor dweights, Tensor dy, Tensor z,
                         Tensor places, Tensor weights)
{
    PARALLEL_FOR(device, dy.size * (size_t)places.cols)
    for (int row = 0; row < dy.rows; row++) {
        Cells from = cells_at(dy, row, 0);
        for (int j = 0; j < places.cols; j++) {
            int place = ids_of_row(places, row)[j];
            row_of(dweights, row)[j] =
                place < 0 ? 0 : row_dot(from, cells_at(z, place, 0), dy.cols);
            if (place >= 0)
                row_scale(cells_at(dz, place, 0), from, row_of(weights, row)[j], dy.cols);
        }
    }
}
