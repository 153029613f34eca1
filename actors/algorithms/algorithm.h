/* An algorithm is a few functions over the verbs in scheduler/run.h. The driver owns the loop. */
#pragma once

#include "actors/config/config.h"
#include "engines/data/dataset.h"
#include "protocol/message.h"

typedef struct Run Run;

/* One step's rows, and the experience made from them. */
typedef struct {
    int64_t step, version; /* version: of the weights that draw the replies. */
    bool evaluating;
    const Dataset *data;
    int *rows, n_rows;
    Batch batch;
    Batch baselines; /* Empty, or an untrained reply for each row. */
} Rollout;

typedef struct {
    bool roles[N_ROLES];
    int unit_samples;     /* How many samples its loss keeps together. */
    int baseline_samples; /* Untrained replies that it draws for each row. */
    /* Uses no weights but the frozen ones and the rollout's version, so it may run ahead. */
    Status (*collect)(Run *, Rollout *, Error *);
    Status (*learn)(Run *, Rollout *, Error *);
    Status (*evaluate)(Run *, Rollout *, Error *);
} Algorithm;

extern const Algorithm ppo, remax, dpo;

static inline const Algorithm *algorithm_of(AlgorithmKind kind)
{
    return kind == ALGORITHM_PPO ? &ppo : kind == ALGORITHM_REMAX ? &remax : &dpo;
}

static inline const Row *rollout_row(const Rollout *rollout, int index)
{
    return &rollout->data->rows[rollout->rows[index]];
}

static inline const Sample *rollout_baseline(const Rollout *rollout, int sample)
{
    return &rollout->baselines.samples[sample / (rollout->batch.n / rollout->n_rows)];
}
