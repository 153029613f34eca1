/* Names the settings that this model or this data has no use for. */
#pragma once

#include "actors/inputs/inputs.h"

void warn_of_unused_settings(const RunInputs *in, const Config *config);
