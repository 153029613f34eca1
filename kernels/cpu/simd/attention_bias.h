/* Attention's position bias. Each head's column is spread into a run of floats, with a vector's
 * worth of its end entries on either side, so that any block of keys meets consecutive floats. */
#pragma once

#include "kernels/cpu/simd/cells.h"

INLINE size_t bias_floats(const Attention *a)
{
    return a->bias.data ? (size_t)a->bias.rows + (size_t)2 * LANES : 0;
}

/* The row of the bias that a run's i-th float stands for. */
INLINE int bias_row(const Attention *a, int i)
{
    return MAX(0, MIN(i - LANES, a->bias.rows - 1));
}

/* Where in a run the block begins whose first key is `distance` positions after the query. */
INLINE int bias_index(const Attention *a, int distance)
{
    return MAX(0, MIN(LANES + a->bias.rows / 2 + distance, LANES + a->bias.rows));
}

/* Fills a run for each query head, and returns them; NULL if there is no bias. */
static const float *spread_bias(float *runs, const Attention *a)
{
    size_t n = bias_floats(a);
    for (size_t i = 0; i < n; i++) {
        Cells row = cells_at(a->bias, bias_row(a, (int)i), 0);
        for (size_t head = 0; head < (size_t)a->bias.cols; head++)
            runs[head * n + i] = read_cell(row, head);
    }
    return n ? runs : NULL;
}

/* scores = scores * scale + bias, for the blocks of keys from `first` to `end`. */
static void add_bias(float *scores, int first, int end, float scale, const float *run, int position,
                     const Attention *a)
{
    for (int i = first; i < end; i += LANES)
        store(scores + i,
              vfma(load(scores + i), splat(scale), load(run + bias_index(a, i - position))));
}

static void add_bias_backward(float *drun, const float *dscores, int first, int end, int position,
                              const Attention *a)
{
    for (int i = first; i < end; i += LANES) {
        float *at = drun + bias_index(a, i - position);
        store(at, vadd(load(at), load(dscores + i)));
    }
}

/* Adds up `count` sets of runs, a run for each query head, into a->dbias. They hold the gradients
 * of unscaled scores. The first set is overwritten. */
static void spread_bias_backward(float *druns, int count, const Attention *a)
{
    size_t n = bias_floats(a), set = n * (size_t)a->bias.cols;
    for (size_t i = 1; i < (size_t)count; i++)
        row_sum(floats(druns), floats(druns), floats(druns + i * set), (int)set);
    for (size_t head = 0; head < (size_t)a->bias.cols; head++) {
        float *drun = druns + head * n, *rows = drun + LANES;
        for (int i = 0; i < LANES; i++) {
            rows[0] += drun[i];
            rows[a->bias.rows - 1] += rows[a->bias.rows + i];
        }
        for (int row = 0; row < a->bias.rows; row++) {
            Cells to = cells_at(a->dbias.tensor, row, head);
            write_cell(to, 0, rows[row] / a->scale + (a->dbias.accumulate ? read_cell(to, 0) : 0));
        }
    }
}
