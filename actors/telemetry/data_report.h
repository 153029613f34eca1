/* A run's data as `troupe check` shows it: its counts, and the first row as the policy sees it. */
#pragma once

#include "actors/scheduler/inputs.h"
#include "base/json.h"

Text data_summary(const RunInputs *inputs, const Config *config);
/* Adds data and sample to `object`. */
void json_add_data(json_t *object, const RunInputs *inputs, const Config *config);
