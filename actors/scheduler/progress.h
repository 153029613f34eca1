/* The scheduler's own part of a checkpoint, state.json. */
#pragma once

#include "actors/scheduler/evaluation.h"

typedef struct {
    int64_t step, rows, tokens; /* Taken so far. */
    int64_t versions[N_ROLES];  /* Of the trainers; -1 for one that the run lacks. */
    int skipped_in_a_row[N_ROLES];
    double kl_coef, first_kl_coef;
    Best best;
    bool reached_kl_stop;
    bool models_saved;   /* model/ is this step's. */
    json_t *unevaluated; /* The step's metrics, if a stop put off its evaluation. */
} Progress;

Status progress_write(const Progress *progress, const Config *config, const char *checkpoint,
                      Error *err);
/* The caller owns out->unevaluated. A best score by another measure than the config's is dropped.
 */
Status progress_read(Progress *out, const Config *config, const char *checkpoint, Error *err);
