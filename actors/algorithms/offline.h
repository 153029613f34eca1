/* The parts that offline algorithms share. */
#pragma once

#include "actors/scheduler/run.h"

/* One update on the rollout's batch or, in an evaluation, its loss alone. Records the loss. */
Status take_loss(Run *run, const Rollout *rollout, Loss loss, LossStats *stats, Error *err);
void record_preferences(Metrics *metrics, const LossStats *stats);
