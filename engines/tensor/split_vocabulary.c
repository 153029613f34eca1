#include "engines/tensor/split_vocabulary.h"

#include <math.h>
#include <stdlib.h>

static bool is_within(Share share, int id)
{
    return id >= share.first && id - share.first < share.count;
}

void upload_own_ids(Device *device, Tensor to, const int32_t *ids, Share own)
{
    if (!ids)
        return;
    int32_t *local = NEW(int32_t, to.size);
    for (size_t i = 0; i < to.size; i++)
        local[i] = is_within(own, ids[i]) ? ids[i] - own.first : -1;
    device_upload(device, to, local);
    free(local);
}

/* A rank's stats of the row are `stride` after the rank's before. */
static TokenStats merge_row(const TokenStats *parts, size_t stride, int ranks, int vocabulary,
                            int target)
{
    double max = -INFINITY, sum = 0, logprob = 0, entropy = 0;
    for (int rank = 0; rank < ranks; rank++)
        max = fmax(max, parts[rank * stride].max);
    for (int rank = 0; rank < ranks; rank++)
        sum += exp(parts[rank * stride].max - max + parts[rank * stride].log_sum);
    for (int rank = 0; rank < ranks; rank++) {
        TokenStats part = parts[rank * stride];
        double log_mass = part.max - max + part.log_sum - log(sum);
        entropy += exp(log_mass) * (part.entropy - log_mass);
        if (is_within(share_of(vocabulary, ranks, rank), target))
            logprob = part.logprob + log_mass;
    }
    return (TokenStats){(float)logprob, (float)entropy, (float)max, (float)log(sum)};
}

void merge_token_stats(const Group *ranks, int vocabulary, const int32_t *targets,
                       TokenStats *stats, int count)
{
    TokenStats *all = group_collect(ranks, stats, (size_t)count * sizeof *stats);
    for (int row = 0; row < count; row++)
        stats[row] = merge_row(all + row, (size_t)count, ranks->size, vocabulary, targets[row]);
    free(all);
}

LogitJoiner logit_joiner(Pass *pass, int rows, int vocabulary)
{
    int ranks = pass->mesh->tensor.size;
    LogitJoiner joiner = {pass};
    if (ranks == 1)
        return joiner;
    joiner.parts = pass_lasting(pass, tensor_shape(F32, ranks * rows, CEIL_DIV(vocabulary, ranks)));
    joiner.whole = pass_lasting(pass, device_logits_shape(pass->device, F32, rows, vocabulary));
    return joiner;
}

Tensor join_logits(const LogitJoiner *joiner, Tensor own)
{
    const Group *ranks = &joiner->pass->mesh->tensor;
    Device *device = joiner->pass->device;
    if (ranks->size == 1)
        return own;
    int rows = own.rows;
    Tensor parts = tensor_rows(joiner->parts, 0, ranks->size * rows);
    Tensor part = tensor_rows(parts, ranks->rank * rows, rows);
    Tensor whole = tensor_rows(joiner->whole, 0, rows);
    LAUNCH(device, copy_columns, part, 0, own, 0, own.cols);
    mesh_wait(ranks->mesh, group_all_gather(ranks, parts, part));
    for (int rank = 0; rank < ranks->size; rank++) {
        Share share = share_of(whole.cols, ranks->size, rank);
        LAUNCH(device, copy_columns, whole, share.first, tensor_rows(parts, rank * rows, rows), 0,
               share.count);
    }
    return whole;
}
