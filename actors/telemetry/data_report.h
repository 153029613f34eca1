/* A run's data as `troupe check` shows it: its sources, their counts, and the first row of each as
 * the policy sees it. */
#pragma once

#include "actors/inputs/inputs.h"
#include "base/json.h"

Status data_summary(const RunInputs *inputs, const Config *config, Text *out, Error *err);
/* Adds data, sources and sample to `object`. */
Status json_add_data(json_t *object, const RunInputs *inputs, const Config *config, Error *err);
