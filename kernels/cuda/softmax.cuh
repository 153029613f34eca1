/* A row's softmax, in one pass by one block. Scoring and sampling share it, and so their bits. */
#pragma once

#include "kernels/cuda/numbers.cuh"

/* A thread takes this many logits at a time. */
constexpr int LOGITS_EACH = 16, MOST_ROW_THREADS = 512;
/* Stands for no logit. It is finite, so that it gives 0 and not NaN when multiplied by its weight.
 */
constexpr float NO_LOGIT = -1e30F;

inline int row_threads(Tensor logits)
{
    return MIN(ROUND_UP(CEIL_DIV(logits.cols, LOGITS_EACH), WARP), MOST_ROW_THREADS);
}

/* Calls body(n), where n is how many logits a thread can load at once. */
template <typename Body> void with_logit_vectors(Tensor logits, Body body)
{
    with_vectors(rows_hold_vectors({logits}),
                 [&](auto n) { body(std::integral_constant<int, MIN(decltype(n)::value, 4)>{}); });
}

/* A row of logits, scaled. */
template <int N> struct Scores {
    const float *logits;
    int count;
    float scale;

    INLINE float at(int token) const
    {
        return logits[token] * scale;
    }

    /* Of the tokens that `threads` threads take together from `first` on, a thread's i-th. */
    INLINE static int token_of(int first, int thread, int threads, int i)
    {
        return first + (i / N * threads + thread) * N + i % N;
    }

    INLINE Floats<LOGITS_EACH> take(int first, int thread, int threads) const
    {
        Floats<LOGITS_EACH> z;
        UNROLL
        for (int i = 0; i < LOGITS_EACH; i += N) {
            int token = token_of(first, thread, threads, i);
            Floats<N> x = load<N>(logits + (token < count ? token : 0));
            UNROLL
            for (int j = 0; j < N; j++)
                z.at[i + j] = token + j < count ? x.at[j] * scale : NO_LOGIT;
        }
        return z;
    }

    /* The block calls visit(token, score) for every token. */
    template <typename Visit> INLINE void each(Visit visit) const
    {
        int thread = int(threadIdx.x), threads = int(blockDim.x);
        for (int first = 0; first < count; first += threads * LOGITS_EACH) {
            Floats<LOGITS_EACH> z = take(first, thread, threads);
            UNROLL
            for (int i = 0; i < LOGITS_EACH; i++)
                if (token_of(first, thread, threads, i) < count)
                    visit(token_of(first, thread, threads, i), z.at[i]);
        }
    }
};

/* Over some scores z: their largest, the sum of w = exp(z - max), and the sum of w (z - max). */
struct Mass {
    float max, sum, weighted;

    INLINE Mass raised_to(float new_max) const
    {
        float shift = max - new_max, factor = fast_exp(shift);
        return {new_max, sum * factor, fmaf(sum, shift, weighted) * factor};
    }
};

/* The logprob is 0. `parts` is shared memory with a float for each warp. */
template <int N> INLINE TokenStats row_stats(const Scores<N> &scores, float *parts)
{
    Mass mass = {NO_LOGIT, 0, 0};
    for (int first = 0; first < scores.count; first += int(blockDim.x) * LOGITS_EACH) {
        Floats<LOGITS_EACH> z = scores.take(first, int(threadIdx.x), int(blockDim.x));
        float max = mass.max;
        UNROLL
        for (float score : z.at)
            max = fmaxf(max, score);
        mass = mass.raised_to(max);
        UNROLL
        for (float score : z.at) {
            float weight = fast_exp(score - max);
            mass.sum += weight;
            mass.weighted = fmaf(weight, score - max, mass.weighted);
        }
    }
    mass = mass.raised_to(across_block(mass.max, Largest(), parts));
    float sum = across_block(mass.sum, Sum(), parts), log_sum = logf(sum);
    return {0, log_sum - across_block(mass.weighted, Sum(), parts) / sum, mass.max, log_sum};
}

INLINE TokenStats with_logprob(TokenStats stats, float score)
{
    stats.logprob = (score - stats.max) - stats.log_sum;
    return stats;
}
