/* A TensorBoard event file of the run's metrics. */
#pragma once

#include "base/json.h"

/* Starts a new file in `folder`, which tells readers to drop the earlier files' events after
 * *last_step. Lowers that to the last step that they have, or -1. The caller closes *out, if set.
 */
Status tensorboard_open(FILE **out, const char *folder, int64_t *last_step, Error *err);
/* Adds a row of metrics.jsonl. */
Status tensorboard_add(FILE *file, json_t *row, Error *err);
