/* What a run tells its user about each step. */
#pragma once

#include "actors/scheduler/run.h"

/* Adds the updates' metrics, and time/ and perf/, to the step's row. */
void report_step(Run *run, const Rollout *rollout, double seconds, double flops);
/* These two print from the step's row. */
void report_progress(const Run *run, double seconds_a_step);
void report_evaluation(const Run *run);

/* Appends the rollout's first `limit` samples. */
Status report_samples(FILE *file, const Run *run, const Rollout *rollout, int limit, Error *err);
