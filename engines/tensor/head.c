#include "engines/tensor/head.h"

/* A chunk of logits takes 128 MB, or enough rows to repay streaming the weights. */
enum { CHUNK_LOGITS = 32 << 20 };

Head head_begin(Pass *pass, Var *hidden, Var *weight, const float *scales, const int32_t *targets)
{
    const Device *device = pass->device;
    int rows = hidden->value.rows, vocabulary = weight->value.rows;
    int chunk = MIN(rows, MAX(CHUNK_LOGITS / vocabulary, device->kernels->head_rows));
    Head head = {.pass = pass, .hidden = hidden, .weight = weight};
    head.logits = head.dlogits =
        pass_lasting(pass, device_logits_shape(device, F32, chunk, vocabulary));
    if (pass->recording && device->dtype != F32)
        head.dlogits = pass_lasting(pass, tensor_retyped(head.logits, device->dtype));
    head.scales = pass_upload(pass, tensor_shape(F32, rows, 1), scales);
    head.targets = pass_lasting(pass, tensor_shape(I32, rows, 1));
    head.stats = pass_lasting(pass, tensor_shape(BYTES, rows, sizeof(TokenStats)));
    head.dstats = pass_lasting(pass, tensor_shape(BYTES, rows, sizeof(TokenGradient)));
    head.dhidden = pass_gradient(pass, hidden);
    if (targets)
        LAUNCH(pass->device, upload, head.targets, targets);
    return head;
}

/* Nearly equal chunks, so that the last is not a sliver. */
int head_next_chunk(const Head *head, int remaining)
{
    return CEIL_DIV(remaining, CEIL_DIV(remaining, head->logits.rows));
}

static Tensor logits_of(Head *head, int first, int count)
{
    Tensor logits = tensor_rows(head->logits, 0, count);
    if (head->held_first != first || head->held_count != count)
        device_linear(head->pass->device, logits, tensor_rows(head->hidden->value, first, count),
                      head->weight->value, (Tensor){0}, (Tensor){0});
    head->held_first = first;
    head->held_count = count;
    return logits;
}

static double flops_per_row(const Head *head)
{
    return 2.0 * head->weight->value.rows * head->weight->value.cols;
}

void head_logprobs(Head *head, int first, int count, TokenStats *stats)
{
    Device *device = head->pass->device;
    for (int row = first, n; row < first + count; row += n) {
        n = head_next_chunk(head, first + count - row);
        Tensor logits = logits_of(head, row, n);
        LAUNCH(device, logprobs, tensor_rows(head->stats, row, n), logits,
               tensor_rows(head->scales, row, n), tensor_rows(head->targets, row, n));
    }
    LAUNCH(device, download, stats + first, tensor_rows(head->stats, first, count));
    head->pass->flops += count * flops_per_row(head);
}

void head_backward(Head *head, int first, int count, const TokenGradient *gradients)
{
    Device *device = head->pass->device;
    LAUNCH(device, upload, tensor_rows(head->dstats, first, count), gradients + first);
    for (int row = first, n; row < first + count; row += n) {
        n = head_next_chunk(head, first + count - row);
        Tensor logits = logits_of(head, row, n), dlogits = tensor_rows(head->dlogits, 0, n);
        Gradient dhidden = {tensor_rows(head->dhidden.tensor, row, n), head->dhidden.accumulate};
        Gradient dweight = pass_gradient(head->pass, head->weight);
        LAUNCH(device, logprobs_backward, dlogits, logits, tensor_rows(head->scales, row, n),
               tensor_rows(head->targets, row, n), tensor_rows(head->stats, row, n),
               tensor_rows(head->dstats, row, n));
        LAUNCH(device, linear_backward, dhidden, dweight, (Gradient){0}, dlogits,
               tensor_rows(head->hidden->value, row, n), head->weight->value);
        head->held_count = 0;
    }
    head->pass->flops += (head->weight->needs_grad ? 2 : 1) * count * flops_per_row(head);
}

void head_sample(Head *head, const Draw *draws, Tensor banned)
{
    Device *device = head->pass->device;
    int rows = head->targets.rows;
    Tensor plans = pass_upload(head->pass, tensor_shape(BYTES, rows, sizeof(Draw)), draws);
    for (int row = 0, n; row < rows; row += n) {
        n = head_next_chunk(head, rows - row);
        Tensor logits = logits_of(head, row, n);
        LAUNCH(device, sample, tensor_rows(head->targets, row, n), tensor_rows(head->stats, row, n),
               logits, tensor_rows(head->scales, row, n), tensor_rows(plans, row, n), banned);
    }
    head->pass->flops += rows * flops_per_row(head);
}

void head_read_samples(const Head *head, int32_t *ids, TokenStats *stats)
{
    LAUNCH(head->pass->device, download, ids, head->targets);
    LAUNCH(head->pass->device, download, stats, head->stats);
}
