/* Measures the policy on the held-out rows, and keeps the best one. */
#pragma once

#include "actors/scheduler/run.h"

/* All the rows of `data`, as a rollout to evaluate. Free *out even after a failure. */
Status read_held_out(const Run *run, const Dataset *data, Rollout *out, Error *err);
/* Adds the eval/ metrics to the step's row. Writes the answers to `answers`, unless it is NULL. */
Status evaluate_policy(Run *run, const Algorithm *algorithm, FILE *answers, Error *err);

/* Start from zeros. */
typedef struct {
    bool found;
    double value;
    int64_t step;
} Best;

bool lower_is_better(const Config *config); /* By checkpoint.best. */
/* After an evaluation: saves best/ if checkpoint.best's metric has improved. */
Status keep_best(Run *run, Best *best, Error *err);
