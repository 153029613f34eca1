/* The number that a worked answer arrives at. */
#pragma once

#include "base/text.h"

/* The number right after the last #### that has one, else the first in the last \boxed{}, else the
 * text's last number. False if there is none. A long double keeps 64-bit integers apart. */
bool final_number(const Text *text, long double *out);
