/* One step's rows, and the experience made from them. */
#pragma once

#include "engines/data/dataset.h"
#include "protocol/batch.h"

typedef struct {
    int64_t step, version; /* version: of the weights that draw the replies. */
    int staleness; /* Steps that the policy takes between drawing the replies and learning from
                      them. */
    bool evaluating;
    Row *rows;
    int *indices; /* Of the rows in their data set. */
    int n_rows;
    Batch batch;
    Batch baselines; /* Empty, or an untrained reply for each row. */
} Rollout;

/* Reads the rows that `indices` names. */
Status rollout_read_rows(Rollout *rollout, const Dataset *data, Error *err);
/* These fill the batch from the rows. A pair's replies are neighbours, so its prompt is computed
 * once. */
void rollout_add_examples(Rollout *rollout);
void rollout_add_pairs(Rollout *rollout);
/* Gives each sample the key of its dropout. */
void batch_key_dropout(Batch *batch, uint64_t seed, int64_t step);
void rollout_free(Rollout *rollout);

static inline const Sample *rollout_baseline(const Rollout *rollout, int sample)
{
    return &rollout->baselines.samples[sample / (rollout->batch.n / rollout->n_rows)];
}
