/* One step's rows, and the experience made from them. */
#pragma once

#include "actors/config/config.h"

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
/* Of its samples' random numbers: those that draw replies or, in an offline step, dropout's. */
uint64_t rollout_key(const Rollout *rollout, const Config *config);
void rollout_key_dropout(Rollout *rollout, const Config *config); /* Of each sample. */
void rollout_free(Rollout *rollout);

static inline const Sample *rollout_baseline(const Rollout *rollout, int sample)
{
    return &rollout->baselines.samples[sample / (rollout->batch.n / rollout->n_rows)];
}
