/* Rotary position settings, in the forms of transformers 4 and 5. */
#pragma once

#include "engines/models/settings.h"

/* head_width / 2 angular frequencies, which the caller frees. */
float *rotary_frequencies(Settings *settings, int head_width);
