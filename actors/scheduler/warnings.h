/* What a user should know of a run's models before it starts. */
#pragma once

#include "actors/scheduler/inputs.h"

/* Names a sliding window that lowers data.max_length. Takes inputs that failed to load, too. */
void warn_of_windows(const RunInputs *inputs, const Config *config);
/* Settings that suit the start of a run can mislead in an evaluation of its result. */
void warn_of_what_is_evaluated(const RunInputs *inputs, const Config *config);
