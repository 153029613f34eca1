/* Cross-entropy against a distribution, over all tokens or over listed ones. */
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/softmax.cuh"

/* A block takes this many tokens of a row's gradient. */
constexpr int SOFT_TILE = 8192;

static __global__ void __launch_bounds__(MOST_ROW_THREADS)
    dot_with_targets(float *dots, const float *logits, const int32_t *ids, const float *probs,
                     int stride, int listed)
{
    size_t row = blockIdx.x;
    float sum = 0;
#pragma unroll 4
    for (int j = int(threadIdx.x); j < listed; j += int(blockDim.x)) {
        int id = ids ? ids[row * listed + j] : j;
        if (id >= 0)
            sum = fmaf(probs[row * listed + j], logits[row * stride + id], sum);
    }
    sum = across_block(sum, Sum(), static_cast<float *>(shared_memory()));
    if (threadIdx.x == 0)
        dots[row] = sum;
}

void cuda_soft_dots(Device *device, Tensor dots, Tensor logits, Tensor ids, Tensor probs)
{
    assert(!probs.padding);
    launch(device, dot_with_targets,
           {size_t(logits.rows), row_threads(probs), WARP * sizeof(float)}, dots.data, logits.data,
           ids.data, probs.data, row_stride(logits), probs.cols);
}

/* The targets of `count` tokens from `first` on, so that each gradient is rounded once. */
INLINE void spread_targets(float *tile, int first, int count, const int32_t *ids,
                           const float *probs, int listed)
{
    for (int i = int(threadIdx.x); i < count; i += int(blockDim.x))
        tile[i] = ids ? 0 : probs[first + i];
    __syncthreads();
    for (int j = int(threadIdx.x); ids && j < listed; j += int(blockDim.x))
        if (ids[j] >= first && ids[j] < first + count)
            tile[ids[j] - first] = probs[j];
    __syncthreads();
}

template <typename T, int N>
__global__ void add_soft_tiles(T *dlogits, const float *logits, const float *scales,
                               const TokenStats *stats, const int32_t *ids, const float *probs,
                               const float *weights, int vocabulary, int stride, int listed)
{
    auto *targets = static_cast<float *>(shared_memory());
    unsigned tiles = unsigned(CEIL_DIV(vocabulary, SOFT_TILE));
    size_t row = blockIdx.x / tiles;
    int first = int(blockIdx.x % tiles) * SOFT_TILE, count = min(SOFT_TILE, vocabulary - first);
    spread_targets(targets, first, count, ids ? ids + row * listed : nullptr, probs + row * listed,
                   listed);
    TokenStats s = stats[row];
    float scale = scales[row], factor = weights[row] * scale;
    for (int col = int(threadIdx.x) * N; col < count; col += int(blockDim.x) * N) {
        size_t at = row * stride + first + col;
        Floats<N> x = load<N>(logits + at), dx = load<N>(dlogits + at);
        UNROLL
        for (int i = 0; i < N; i++) {
            float p = fast_exp(with_logprob(s, x.at[i] * scale).logprob);
            if (col + i < count)
                dx.at[i] = fmaf(p - targets[col + i], factor, dx.at[i]);
        }
        store(dlogits + at, dx);
    }
}

void cuda_add_soft_gradient(Device *device, Tensor dlogits, Tensor logits, Tensor scales,
                            Tensor stats, Tensor ids, Tensor probs, Tensor weights)
{
    assert(dlogits.size == logits.size && !probs.padding);
    Grid grid = {size_t(logits.rows) * size_t(CEIL_DIV(logits.cols, SOFT_TILE)),
                 MIN(row_threads(logits), BLOCK), MIN(logits.cols, SOFT_TILE) * sizeof(float)};
    with_layout(dlogits.dtype, rows_hold_vectors({dlogits, logits}), [&](auto element, auto n) {
        launch(device, add_soft_tiles<decltype(element), decltype(n)::value>, grid, dlogits.data,
               logits.data, scales.data, stats.data, ids.data, probs.data, weights.data,
               logits.cols, row_stride(logits), probs.cols);
    });
}
