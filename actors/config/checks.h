/* What is checked beyond each value's type and range. */
#pragma once

#include "actors/config/values.h"

/* The values agree with each other. Errors start with the place of a setting, or else `source`.
 * Resets what it finds to be unused. */
Status check_run(Config *config, const Settings *settings, const char *source, Error *err);
Status check_generate(Config *config, const Settings *settings, Error *err);
