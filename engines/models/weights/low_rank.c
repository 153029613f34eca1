#include "engines/models/weights/low_rank.h"

#include <stdlib.h>

enum { RUN = 256 };

LowRank low_rank_create(const Model *model, const Param *param, const Segment *segment, int rank,
                        float scale)
{
    int inputs = segment->all_inputs;
    return (LowRank){.a = NEW(float, size_product((size_t)rank, (size_t)inputs)),
                     .b = NEW(float, size_product((size_t)segment->all_outputs, (size_t)rank)),
                     .rank = rank,
                     .inputs = inputs,
                     .outputs = segment->all_outputs,
                     .threads = MAX(1, model->device->threads),
                     .transposed = param->transposed,
                     .scale = scale};
}

void low_rank_destroy(LowRank *change)
{
    free(change->a);
    free(change->b);
    *change = (LowRank){0};
}

/* sums[i] += the product's element in `row` and column first + i of the file. */
static void sum_run(const LowRank *c, size_t row, size_t first, size_t count, float *sums)
{
    size_t rank = (size_t)c->rank, inputs = (size_t)c->inputs;
    for (size_t k = 0; k < rank; k++) {
        if (c->transposed) {
            for (size_t i = 0; i < count; i++)
                sums[i] += c->b[(first + i) * rank + k] * c->a[k * inputs + row];
        } else {
#pragma omp simd
            for (size_t i = 0; i < count; i++)
                sums[i] += c->b[row * rank + k] * c->a[k * inputs + first + i];
        }
    }
}

void low_rank_add(const LowRank *change, size_t first, size_t count, float *values)
{
    if (!change->rank)
        return;
    size_t cols = (size_t)(change->transposed ? change->outputs : change->inputs);
#pragma omp parallel for num_threads(change->threads) if (count >= 65536)
    for (size_t at = 0; at < count; at += cols) {
        for (size_t col = 0; col < cols; col += RUN) {
            float sums[RUN] = {0};
            size_t n = MIN(RUN, cols - col);
            sum_run(change, (first + at) / cols, col, n, sums);
            for (size_t i = 0; i < n; i++)
                values[at + col + i] += change->scale * sums[i];
        }
    }
}
