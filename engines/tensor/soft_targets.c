#include "engines/tensor/soft_targets.h"

#include <stdlib.h>
#include <string.h>

#include "engines/tensor/split_vocabulary.h"

/* The first `count` elements become `value`, and the rest zeros. */
static void upload_repeated(Device *device, Tensor to, float value, int count)
{
    float *values = NEW(float, to.size);
    for (int i = 0; i < count; i++)
        values[i] = value;
    device_upload(device, to, values);
    free(values);
}

SoftTargets soft_begin(Head *head, int top_k, float scale)
{
    Pass *pass = head->pass;
    int chunk = head->logits.rows;
    SoftTargets soft = {head, scale};
    soft.scales = pass_lasting(pass, head->scales);
    soft.stats = pass_lasting(pass, head->stats);
    soft.probs = pass_lasting(pass, tensor_shape(F32, chunk, top_k ? top_k : head->logits.cols));
    if (top_k)
        soft.ids = pass_lasting(pass, tensor_shape(I32, chunk, top_k));
    soft.dots = pass_lasting(pass, tensor_shape(F32, chunk, 1));
    soft.weights = pass_lasting(pass, soft.dots);
    /* The second term of the gradient reads the logits after the first is written. */
    if (pass->recording && head->dlogits.dtype == F32)
        head->dlogits = pass_lasting(pass, head->logits);
    upload_repeated(pass->device, soft.scales, scale, soft.scales.rows);
    return soft;
}

static Tensor chunk_ids(const SoftTargets *soft, int count)
{
    return soft->ids.size ? tensor_rows(soft->ids, 0, count) : (Tensor){0};
}

static void upload_top(const SoftTargets *soft, Share own, const Distribution *rows, int count)
{
    size_t k = (size_t)soft->ids.cols;
    float *probs = NEW(float, k *(size_t)count);
    int32_t *ids = NEW(int32_t, k * (size_t)count);
    for (int i = 0; i < count; i++)
        for (size_t j = 0; j < k; j++) {
            probs[i * k + j] = rows[i].probs ? rows[i].probs[j] : 0;
            ids[i * k + j] = rows[i].probs ? rows[i].ids[j] : -1;
        }
    Device *device = soft->head->pass->device;
    LAUNCH(device, upload, tensor_rows(soft->probs, 0, count), probs);
    upload_own_ids(device, chunk_ids(soft, count), ids, own);
    free(probs);
    free(ids);
}

/* A row at a time, so that the host keeps no second copy. Ids that the teacher lacks get zeros. */
static void upload_whole(const SoftTargets *soft, Share own, const Distribution *rows, int count)
{
    Device *device = soft->head->pass->device;
    for (int i = 0; i < count; i++) {
        Tensor row = tensor_rows(soft->probs, i, 1);
        int known = rows[i].probs ? MAX(0, MIN(own.count, rows[i].width - own.first)) : 0;
        if (known)
            LAUNCH(device, upload, tensor_run(row, 0, (size_t)known), rows[i].probs + own.first);
        if (known < own.count)
            LAUNCH(device, zero, tensor_run(row, (size_t)known, (size_t)(own.count - known)));
    }
}

static double total_of(const Distribution *row)
{
    double total = 0;
    for (int j = 0; row->probs && j < row->width; j++)
        total += row->probs[j];
    return total;
}

void soft_logprobs(SoftTargets *soft, int first, int count, const Distribution *rows,
                   double *expected)
{
    Head *head = soft->head;
    Device *device = head->pass->device;
    const Group *ranks = &head->pass->mesh->tensor;
    (soft->ids.size ? upload_top : upload_whole)(soft, group_share(ranks, head->vocabulary), rows,
                                                 count);
    TokenStats *stats = NEW(TokenStats, (size_t)first + (size_t)count);
    head_softmax(head, first, count, soft->scales, soft->stats, stats);

    float *own_dots = NEW(float, count);
    Tensor dots = tensor_rows(soft->dots, 0, count);
    LAUNCH(device, soft_dots, dots, head_logits(head, first, count), chunk_ids(soft, count),
           tensor_rows(soft->probs, 0, count));
    LAUNCH(device, download, own_dots, dots);
    float *all_dots = group_collect(ranks, own_dots, (size_t)count * sizeof *own_dots);
    for (int i = 0; i < count; i++) {
        double dot = 0;
        for (int rank = 0; rank < ranks->size; rank++)
            dot += all_dots[rank * count + i];
        /* Logits may lie far from 0, where it shows that rounded probs do not quite sum to 1. */
        double normalizer = (double)stats[first + i].max + stats[first + i].log_sum;
        expected[i] = dot * soft->scale - total_of(&rows[i]) * normalizer;
    }
    free(all_dots);
    free(own_dots);
    free(stats);
}

void soft_backward(SoftTargets *soft, int first, int count, const TokenGradient *gradients,
                   float weight, int n_weighted)
{
    Head *head = soft->head;
    Device *device = head->pass->device;
    Tensor weights = tensor_rows(soft->weights, 0, count);
    upload_repeated(device, weights, weight, n_weighted);
    Tensor dlogits = head_logits_gradient(head, first, count, gradients);
    LAUNCH(device, add_soft_gradient, dlogits, head_logits(head, first, count),
           tensor_rows(soft->scales, first, count), tensor_rows(soft->stats, first, count),
           chunk_ids(soft, count), tensor_rows(soft->probs, 0, count), weights);
    head_propagate(head, first, dlogits);
}
