/* Log-probabilities and entropy, and their gradient by the logits. */
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/softmax.cuh"

template <int N>
__global__ void __launch_bounds__(MOST_ROW_THREADS)
    score_rows(TokenStats *stats, const float *logits, const float *scales, const int32_t *targets,
               int vocabulary, int stride)
{
    size_t row = blockIdx.x;
    Scores<N> scores = {logits + row * stride, vocabulary, scales[row]};
    TokenStats found = row_stats(scores, static_cast<float *>(shared_memory()));
    if (threadIdx.x == 0)
        stats[row] = targets[row] < 0 ? found : with_logprob(found, scores.at(targets[row]));
}

void cuda_logprobs(Device *device, Tensor stats, Tensor logits, Tensor scales, Tensor targets)
{
    with_logit_vectors(logits, [&](auto n) {
        launch(device, score_rows<decltype(n)::value>,
               {size_t(logits.rows), row_threads(logits), WARP * sizeof(float)}, stats.data,
               logits.data, scales.data, targets.data, logits.cols, row_stride(logits));
    });
}

/* dlogit = scale * (dlogprob * (onehot - p) - dentropy * p * (log p + entropy)) */
template <typename T, int N>
__global__ void logit_gradients(T *dlogits, const float *logits, const float *scales,
                                const int32_t *targets, const TokenStats *stats,
                                const TokenGradient *dstats, size_t rows, int vocabulary,
                                int stride)
{
    auto [row, col] = own_cell<N>(stride);
    if (row >= rows)
        return;
    Floats<N> x = load<N>(logits + row * stride + col);
    TokenStats s = stats[row];
    TokenGradient d = dstats[row];
    int target = targets[row];
    float scale = scales[row], slope = -scale * d.entropy;
    float offset = -scale * fmaf(d.entropy, s.entropy, d.logprob);
    UNROLL
    for (int i = 0; i < N; i++) {
        float logprob = with_logprob(s, x.at[i] * scale).logprob;
        float gradient = fmaf(fast_exp(logprob), fmaf(logprob, slope, offset),
                              col + i == target ? scale * d.logprob : 0);
        x.at[i] = col + i < vocabulary ? gradient : 0;
    }
    store(dlogits + row * stride + col, x);
}

void cuda_logprobs_backward(Device *device, Tensor dlogits, Tensor logits, Tensor scales,
                            Tensor targets, Tensor stats, Tensor dstats)
{
    assert(dlogits.size == logits.size);
    with_layout(dlogits.dtype, rows_hold_vectors({dlogits, logits}), [&](auto element, auto n) {
        launch(device, logit_gradients<decltype(element), decltype(n)::value>,
               thread_each(logits.size / n), dlogits.data, logits.data, scales.data, targets.data,
               stats.data, dstats.data, logits.rows, logits.cols, row_stride(logits));
    });
}
