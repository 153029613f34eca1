/* What a user should know of a run before it starts. */
#pragma once

#include "actors/placement/plan.h"

/* Settings that suit the start of a run can mislead in an evaluation of its result. */
void warn_of_what_is_evaluated(const RunInputs *inputs, const Config *config);
void warn_of_fresh_state(const Config *config, const char *checkpoint); /* Which may be "". */
void warn_of_small_disk(const Plan *plan);
