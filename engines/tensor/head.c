#include "engines/tensor/head.h"

#include <stdlib.h>

#include "engines/tensor/split_vocabulary.h"

/* A chunk of logits takes 128 MB, or enough rows to repay streaming the weights. */
enum { CHUNK_LOGITS = 32 << 20 };

static const Group *ranks_of(const Head *head)
{
    return &head->pass->mesh->tensor;
}

Head head_begin(Pass *pass, Var *hidden, Var *weight, int vocabulary, const float *scales,
                const int32_t *targets)
{
    const Device *device = pass->device;
    int rows = hidden->value.rows;
    int chunk = MIN(rows, MAX(CHUNK_LOGITS / vocabulary, device->kernels->head_rows));
    Head head = {pass, hidden, weight, vocabulary, targets};
    head.logits = head.dlogits =
        pass_lasting(pass, device_logits_shape(device, F32, chunk, weight->value.rows));
    if (pass->recording && device->dtype != F32)
        head.dlogits = pass_lasting(pass, tensor_retyped(head.logits, device->dtype));
    head.scales = pass_upload(pass, tensor_shape(F32, rows, 1), scales);
    head.targets = pass_lasting(pass, tensor_shape(I32, rows, 1));
    head.stats = pass_lasting(pass, tensor_shape(BYTES, rows, sizeof(TokenStats)));
    head.dstats = pass_lasting(pass, tensor_shape(BYTES, rows, sizeof(TokenGradient)));
    head.dhidden = pass_gradient(pass, hidden);
    if (targets)
        upload_own_ids(pass->device, head.targets, targets,
                       group_share(ranks_of(&head), vocabulary));
    return head;
}

/* Nearly equal chunks, so that the last is not a sliver. */
int head_next_chunk(const Head *head, int remaining)
{
    return CEIL_DIV(remaining, CEIL_DIV(remaining, head->logits.rows));
}

static double flops_per_row(const Head *head)
{
    return 2.0 * head->weight->value.rows * head->weight->value.cols;
}

Tensor head_logits(Head *head, int first, int count)
{
    Tensor logits = tensor_rows(head->logits, 0, count);
    if (head->held_first != first || head->held_count != count)
        device_linear(head->pass->device, logits, tensor_rows(head->hidden->value, first, count),
                      head->weight->value, value_of(head->bias), (Tensor){0});
    head->held_first = first;
    head->held_count = count;
    return logits;
}

void head_count_forward(const Head *head, int rows)
{
    head->pass->flops += rows * flops_per_row(head);
}

void head_softmax(Head *head, int first, int count, Tensor scales, Tensor kept, TokenStats *stats)
{
    Device *device = head->pass->device;
    for (int row = first, n; row < first + count; row += n) {
        n = head_next_chunk(head, first + count - row);
        Tensor logits = head_logits(head, row, n);
        LAUNCH(device, logprobs, tensor_rows(kept, row, n), logits, tensor_rows(scales, row, n),
               tensor_rows(head->targets, row, n));
    }
    LAUNCH(device, download, stats + first, tensor_rows(kept, first, count));
    if (ranks_of(head)->size == 1)
        return;
    merge_token_stats(ranks_of(head), head->vocabulary, head->whole_targets + first, stats + first,
                      count);
    LAUNCH(device, upload, tensor_rows(kept, first, count), stats + first);
}

void head_logprobs(Head *head, int first, int count, TokenStats *stats)
{
    head_softmax(head, first, count, head->scales, head->stats, stats);
    head_count_forward(head, count);
}

Tensor head_logits_gradient(Head *head, int first, int count, const TokenGradient *gradients)
{
    Device *device = head->pass->device;
    Tensor dstats = tensor_rows(head->dstats, first, count);
    LAUNCH(device, upload, dstats, gradients + first);
    Tensor logits = head_logits(head, first, count), dlogits = tensor_rows(head->dlogits, 0, count);
    LAUNCH(device, logprobs_backward, dlogits, logits, tensor_rows(head->scales, first, count),
           tensor_rows(head->targets, first, count), tensor_rows(head->stats, first, count),
           dstats);
    return dlogits;
}

void head_propagate(Head *head, int first, Tensor dlogits)
{
    Pass *pass = head->pass;
    int n = dlogits.rows;
    Gradient dhidden = {tensor_rows(head->dhidden.tensor, first, n), head->dhidden.accumulate};
    Gradient dweight = pass_gradient(pass, head->weight), dbias = pass_gradient(pass, head->bias);
    LAUNCH(pass->device, linear_backward, dhidden, dweight, dbias, dlogits,
           tensor_rows(head->hidden->value, first, n), head->weight->value);
    head->held_count = 0;
    pass->flops += (head->weight->needs_grad ? 2 : 1) * n * flops_per_row(head);
}

void head_backward(Head *head, int first, int count, const TokenGradient *gradients)
{
    for (int row = first, n; row < first + count; row += n) {
        n = head_next_chunk(head, first + count - row);
        head_propagate(head, row, head_logits_gradient(head, row, n, gradients));
    }
}

/* The drawn tokens are scored as training scores them, so that the bits are the same. */
static void score_own_part(Head *head, Tensor logits, int first)
{
    Device *device = head->pass->device;
    int n = logits.rows;
    int32_t *ids = NEW(int32_t, n);
    Tensor targets = tensor_rows(head->targets, first, n);
    LAUNCH(device, download, ids, tensor_rows(head->drawn, first, n));
    upload_own_ids(device, targets, ids, group_share(ranks_of(head), head->vocabulary));
    LAUNCH(device, logprobs, tensor_rows(head->stats, first, n), logits,
           tensor_rows(head->scales, first, n), targets);
    free(ids);
}

void head_sample(Head *head, const Draw *draws, Tensor banned)
{
    Pass *pass = head->pass;
    int rows = head->targets.rows;
    bool is_split = ranks_of(head)->size > 1;
    Tensor plans = pass_upload(pass, tensor_shape(BYTES, rows, sizeof(Draw)), draws);
    LogitJoiner joiner = logit_joiner(pass, head->logits.rows, head->vocabulary);
    head->drawn = is_split ? pass_lasting(pass, head->targets) : head->targets;
    for (int row = 0, n; row < rows; row += n) {
        n = head_next_chunk(head, rows - row);
        Tensor own = head_logits(head, row, n), logits = join_logits(&joiner, own);
        LAUNCH(pass->device, sample, tensor_rows(head->drawn, row, n),
               tensor_rows(head->stats, row, n), logits, tensor_rows(head->scales, row, n),
               tensor_rows(plans, row, n), banned);
        if (is_split)
            score_own_part(head, own, row);
    }
    head_count_forward(head, rows);
}

void head_read_samples(const Head *head, int32_t *ids, TokenStats *stats)
{
    LAUNCH(head->pass->device, download, ids, head->drawn);
    LAUNCH(head->pass->device, download, stats, head->stats);
    if (ranks_of(head)->size > 1)
        merge_token_stats(ranks_of(head), head->vocabulary, ids, stats, head->drawn.rows);
}
