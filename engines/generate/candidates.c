#include "engines/generate/candidates.h"

#include <stdlib.h>

#include "engines/tensor/split_vocabulary.h"

TopTokens top_tokens_find(Head *head, int wanted)
{
    Pass *pass = head->pass;
    int rows = head->targets.rows, k = MIN(wanted, head->logits.cols);
    TopTokens top = {pass_lasting(pass, tensor_shape(I32, rows, k)),
                     pass_lasting(pass, tensor_shape(F32, rows, k)), wanted};
    for (int row = 0, n; row < rows; row += n) {
        n = head_next_chunk(head, rows - row);
        Tensor logits = head_logits(head, row, n);
        LAUNCH(pass->device, logprobs, tensor_rows(head->stats, row, n), logits,
               tensor_rows(head->scales, row, n), tensor_rows(head->targets, row, n));
        LAUNCH(pass->device, top_k, tensor_rows(top.ids, row, n), tensor_rows(top.logits, row, n),
               logits);
    }
    head_count_forward(head, rows);
    return top;
}

/* For every row, `width` places a rank. This rank fills its own, as if they were the targets of
 * the `logprobs` kernel, and leaves the others' ids at -1. */
static void read_own(const Head *head, TopTokens top, int width, int32_t *ids, TokenStats *stats)
{
    const Group *ranks = &head->pass->mesh->tensor;
    int rows = top.ids.rows, k = top.ids.cols, per_row = ranks->size * width;
    int32_t *own_ids = NEW(int32_t, top.ids.size);
    float *logits = NEW(float, top.logits.size);
    TokenStats *sums = NEW(TokenStats, rows);
    LAUNCH(head->pass->device, download, own_ids, top.ids);
    LAUNCH(head->pass->device, download, logits, top.logits);
    LAUNCH(head->pass->device, download, sums, head->stats);
    for (size_t i = 0; i < (size_t)rows * (size_t)per_row; i++) {
        size_t row = i / (size_t)per_row;
        int place = (int)(i % (size_t)per_row) - ranks->rank * width;
        ids[i] = -1;
        stats[i] = sums[row];
        if (place < 0 || place >= k)
            continue;
        size_t own = row * (size_t)k + (size_t)place;
        ids[i] = group_share(ranks, head->vocabulary).first + own_ids[own];
        stats[i].logprob = (logits[own] - sums[row].max) - sums[row].log_sum;
    }
    free(own_ids);
    free(logits);
    free(sums);
}

Candidate *top_tokens_read(const Head *head, TopTokens top, int *per_row)
{
    const Group *ranks = &head->pass->mesh->tensor;
    int width = MIN(top.wanted, CEIL_DIV(head->vocabulary, ranks->size));
    *per_row = ranks->size * width;
    size_t n = (size_t)top.ids.rows * (size_t)*per_row;
    int32_t *ids = NEW(int32_t, n);
    TokenStats *stats = NEW(TokenStats, n);
    read_own(head, top, width, ids, stats);
    if (ranks->size > 1) {
        int32_t *all = group_collect(ranks, ids, n * sizeof *ids);
        for (size_t i = 0; i < n; i++)
            ids[i] = all[i / (size_t)width % (size_t)ranks->size * n + i];
        free(all);
        merge_token_stats(ranks, head->vocabulary, ids, stats, (int)n);
    }
    Candidate *candidates = NEW(Candidate, n);
    for (size_t i = 0; i < n; i++)
        candidates[i] = (Candidate){ids[i], stats[i]};
    free(ids);
    free(stats);
    return candidates;
}
