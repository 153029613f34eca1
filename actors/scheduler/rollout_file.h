/* A collected rollout in a checkpoint, as JSON Lines: the rollout's own fields, then its samples,
 * then its baselines. Every number comes back with the same bits. */
#pragma once

#include "actors/steps/rollout.h"
#include "base/json.h"

Status rollout_file_write(const char *path, const Rollout *rollout, const json_t *metrics,
                          Error *err);
/* Fills a rollout that has only its indices, and adds to `metrics`, if the file is of those rows.
 */
Status rollout_file_read(const char *path, Rollout *rollout, json_t *metrics, bool *has_those_rows,
                         Error *err);
