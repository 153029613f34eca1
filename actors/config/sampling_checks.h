/* Sampling settings that contradict each other. */
#pragma once

#include "actors/config/config.h"
#include "actors/config/conflict.h"

/* A search turns off whatever sampling its section did not set itself, and the reverse. */
Status check_sampling(const Context *context, const char *section, Sampling *sampling,
                      int max_length);
/* Turns off top_k and top_p where a run is greedy, with a warning unless evaluation inherits them.
 */
void drop_greedy_limits(const Context *context, Config *config);
