/* A TensorBoard event file of the run's metrics. */
#pragma once

#include "base/json.h"

/* Starts a new file in `folder`, in place of the run's earlier one, whose events up to *last_step
 * it takes over. *last_step is then the last that it has, or -1. The caller closes *out, if it is
 * set. */
Status tensorboard_open(FILE **out, const char *folder, int64_t *last_step, Error *err);
/* Adds a row of metrics.jsonl. */
Status tensorboard_add(FILE *file, json_t *row, Error *err);
