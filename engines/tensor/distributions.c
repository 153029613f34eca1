#include "engines/tensor/distributions.h"

#include <math.h>
#include <stdlib.h>

DistributionReader distributions_begin(Head *head, int top_k)
{
    Pass *pass = head->pass;
    int chunk = head->logits.rows;
    DistributionReader reader = {head, logit_joiner(pass, chunk, head->vocabulary)};
    reader.shared =
        pass_lasting(pass, device_logits_shape(pass->device, F32, chunk, head->vocabulary));
    if (top_k) {
        reader.ids = pass_lasting(pass, tensor_shape(I32, chunk, top_k));
        reader.values = pass_lasting(pass, tensor_shape(F32, chunk, top_k));
    }
    return reader;
}

/* Replaces logits, the largest first, with their softmax. Returns its entropy. */
static float normalize(float *values, int n, double scale)
{
    double max = values[0], sum = 0, entropy = 0;
    for (int i = 0; i < n; i++)
        sum += exp((values[i] - max) * scale);
    for (int i = 0; i < n; i++) {
        double logprob = (values[i] - max) * scale - log(sum), p = exp(logprob);
        values[i] = (float)p;
        entropy -= p * logprob;
    }
    return (float)entropy;
}

static void read_top(const DistributionReader *reader, Tensor logits, float scale, int first,
                     Distributions out)
{
    Device *device = reader->head->pass->device;
    int n = logits.rows, k = reader->ids.cols;
    Tensor ids = tensor_rows(reader->ids, 0, n), values = tensor_rows(reader->values, 0, n);
    LAUNCH(device, top_k, ids, values, logits);
    LAUNCH(device, download, out.ids + (size_t)first * k, ids);
    LAUNCH(device, download, out.probs + (size_t)first * k, values);
    for (int row = first; row < first + n; row++)
        out.entropies[row] = normalize(out.probs + (size_t)row * k, k, scale);
}

/* The gradient of a log-probability is scale * (target - p), so without a target that of
 * -logprob / scale is p. It passes through `room` to lose its padding. */
static void read_whole(const DistributionReader *reader, Tensor logits, Tensor room, float scale,
                       int first, Distributions out)
{
    const Head *head = reader->head;
    Device *device = head->pass->device;
    int n = logits.rows;
    Tensor scales = tensor_rows(head->scales, first, n),
           none = tensor_rows(head->targets, first, n);
    Tensor stats = tensor_rows(head->stats, first, n), dstats = tensor_rows(head->dstats, first, n);
    int32_t *targets = NEW(int32_t, n);
    TokenGradient *gradients = NEW(TokenGradient, n);
    TokenStats *results = NEW(TokenStats, n);
    for (int i = 0; i < n; i++) {
        targets[i] = -1;
        gradients[i].logprob = -1 / scale;
    }
    LAUNCH(device, upload, none, targets);
    LAUNCH(device, upload, dstats, gradients);
    LAUNCH(device, logprobs, stats, logits, scales, none);
    LAUNCH(device, logprobs_backward, logits, logits, scales, none, stats, dstats);
    Tensor probs = tensor_place(tensor_shape(F32, n, logits.cols), room.data, 0);
    LAUNCH(device, copy_columns, probs, 0, logits, 0, logits.cols);
    LAUNCH(device, download, out.probs + (size_t)first * logits.cols, probs);
    LAUNCH(device, download, results, stats);
    for (int i = 0; i < n; i++)
        out.entropies[first + i] = results[i].entropy;
    free(targets);
    free(gradients);
    free(results);
}

void distributions_read(DistributionReader *reader, int vocabulary, float scale, int n_wanted,
                        Distributions out)
{
    Head *head = reader->head;
    Device *device = head->pass->device;
    int rows = head->targets.rows;
    for (int row = 0, n; row < rows; row += n) {
        n = head_next_chunk(head, rows - row);
        Tensor whole = join_logits(&reader->joiner, head_logits(head, row, n));
        int wanted = MIN(n, n_wanted - row);
        if (wanted <= 0)
            continue;
        Tensor logits = tensor_place(device_logits_shape(device, F32, wanted, vocabulary),
                                     reader->shared.data, 0);
        LAUNCH(device, copy_columns, logits, 0, tensor_rows(whole, 0, wanted), 0, vocabulary);
        if (reader->ids.size)
            read_top(reader, logits, scale, row, out);
        else
            read_whole(reader, logits, whole, scale, row, out);
    }
    head_count_forward(head, rows);
}
