/* A TensorBoard event file of the run's metrics. */
#pragma once

#include "base/json.h"

/* Starts a new file in `folder`. The caller closes *out, if it is set. */
Status tensorboard_open(FILE **out, const char *folder, Error *err);
/* Adds a row of metrics.jsonl. */
Status tensorboard_add(FILE *file, json_t *row, Error *err);
