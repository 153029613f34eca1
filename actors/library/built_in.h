/* Lets a built-in algorithm be written in the calls of the public header. */
#pragma once

#include "actors/steps/algorithm.h"
#include "include/troupe.h"

/* An Algorithm's `collect`, where the step makes its own batches. */
Status collect_nothing(Run *run, Rollout *rollout, Error *err);
/* For its `learn`. */
Status take_public_step(Run *run, Rollout *rollout, void (*step)(troupe_run *), Error *err);
