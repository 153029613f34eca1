/* Rollouts that are being collected, in the order of their steps. Each has a thread, so that with
 * rl.max_staleness their generation and scoring overlap each other and the training. */
#pragma once

#include "actors/scheduler/run.h"

typedef struct Lane Lane;

/* Start from zeros. */
typedef struct {
    Lane *lanes[MAX_STALENESS + 1];
    int n;
} Lookahead;

/* Begins all that is missing of the steps from run->step to `last`, with the published weights. */
Status lookahead_fill(Lookahead *lookahead, const Run *run, const Algorithm *algorithm,
                      DataOrder *order, int64_t last, Error *err);
/* Waits for run->step's rollout, and adds its metrics, times and work to the run's. */
Status lookahead_take(Lookahead *lookahead, Run *run, Rollout *out, Error *err);
/* Drops every rollout, finished or not. */
void lookahead_clear(Lookahead *lookahead, const Run *run);

/* Waits for the rollouts, and says whether all of them were collected. */
bool lookahead_settle(Lookahead *lookahead);
/* Writes those that are settled, up to the first that failed, into a checkpoint. */
Status lookahead_save(const Lookahead *lookahead, const char *checkpoint, Error *err);
/* Reads those of the steps after run->step, as far as they are still the data order's. */
Status lookahead_load(Lookahead *lookahead, const Run *run, DataOrder *order,
                      const char *checkpoint, Error *err);
