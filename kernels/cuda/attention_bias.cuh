/* The gradient of attention's bias. A block adds the diagonals of its tiles of dS to runs of floats
 * that it alone writes, one for each query head. A run has a margin on either side of the bias's
 * rows, so that a tile's diagonals always meet different floats; margins count for the end rows. */
#pragma once

#include "kernels/cuda/attention_queries.cuh"
#include "kernels/cuda/entries.cuh"

constexpr int BIAS_MARGIN = 128;

struct BiasParts {
    float *runs; /* [parts][query heads][run]; NULL if no gradient is wanted. */
    int run;

    template <typename T> INLINE float *of_block(const Sequences<T> &s, int part, int head) const
    {
        return runs + (size_t(part) * s.heads.queries + head * s.group) * run;
    }
};

template <typename Tiling> constexpr int SCORE_STRIDE = Tiling::KEYS + 1;

/* By the whole block, whose dS for the keys from `first_key` on is in `tile`. */
template <typename Tiling>
INLINE void add_diagonals(float *runs, int run, const float *tile, const QueryBlock<Tiling> &block,
                          int first_key)
{
    constexpr int KEYS = Tiling::KEYS;
    static_assert(Tiling::QUERIES + KEYS <= BIAS_MARGIN);
    const auto &s = block.at.s;
    int end = min(block.first + Tiling::QUERIES, block.at.n_queries());
    int last_token = s.token_of(end - 1), tokens = last_token - s.token_of(block.first) + 1;
    int diagonals = tokens + KEYS - 1, distance = first_key - block.at.span.past - last_token;
    int start = max(0, min(BIAS_MARGIN + s.variants.reach + distance, run - BIAS_MARGIN));
    for (int i = int(threadIdx.x); i < s.group * diagonals; i += Tiling::THREADS) {
        int head = i / diagonals, diagonal = i % diagonals;
        float sum = 0;
        for (int back = max(0, diagonal - KEYS + 1); back <= min(diagonal, tokens - 1); back++) {
            int query = (last_token - back) * s.group + head;
            if (query >= block.first && query < end)
                sum += tile[(query - block.first) * SCORE_STRIDE<Tiling> + diagonal - back];
        }
        runs[head * run + start + diagonal] += sum;
    }
}

template <typename T>
__global__ void fold_margins(T *dbias, const float *runs, int rows, int heads, bool accumulate)
{
    auto [row, head] = own_cell<1>(heads);
    if (row >= size_t(rows))
        return;
    int run = rows + 2 * BIAS_MARGIN, own = BIAS_MARGIN + int(row);
    float sum = 0;
    for (int i = row ? own : 0; i < (int(row) == rows - 1 ? run : own + 1); i++)
        sum += runs[head * run + i];
    T *to = dbias + row * heads + head;
    *to = narrow<T>(accumulate ? widen(*to) + sum : sum);
}

/* The workspace holds the parts, and then their sum. */
template <typename T>
void finish_bias_gradient(Device *device, Gradient dbias, BiasParts parts, int n_parts)
{
    int heads = dbias.tensor.cols;
    Tensor total = tensor_shape(F32, 1, heads * parts.run);
    total.data = parts.runs + size_t(n_parts) * total.size;
    finish_column_sums(device, {total, false}, parts.runs, n_parts);
    launch(device, fold_margins<T>, thread_each(dbias.tensor.size), dbias.tensor.data, total.data,
           dbias.tensor.rows, heads, dbias.accumulate);
}
