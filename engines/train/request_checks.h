/* Whether a runner can serve a request. Every rank comes to the same answer. */
#pragma once

#include "engines/train/runner.h"

Status check_samples(const Architecture *shape, RunnerLimits limits, const Batch *batch,
                     Reading reading, Error *err);
/* These two leave the samples' tokens to the first. */
Status check_loss(const Architecture *shape, RunnerLimits limits, const Batch *batch,
                  const Loss *loss, bool backward, Error *err);
Status check_teaching(const Architecture *shape, RunnerLimits limits, const Batch *batch,
                      Teaching teaching, double temperature, Error *err);
