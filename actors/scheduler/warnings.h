/* What a user should know of a run before it starts. */
#pragma once

#include "actors/placement/plan.h"

/* Names a sliding window that lowers data.max_length. Takes inputs that failed to load, too. */
void warn_of_windows(const RunInputs *inputs, const Config *config);
/* Settings that this model or this data has no use for. */
void warn_of_idle_settings(const RunInputs *inputs, const Config *config);
/* Settings that suit the start of a run can mislead in an evaluation of its result. */
void warn_of_what_is_evaluated(const RunInputs *inputs, const Config *config);
void warn_of_fresh_state(const Config *config, const char *checkpoint); /* Which may be "". */
void warn_of_small_disk(const Plan *plan);
