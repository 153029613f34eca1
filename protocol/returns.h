/* From rewards to advantages, for the scheduler and for a critic that finds its own targets. */
#pragma once

#include "protocol/batch.h"

/* Fills ADVANTAGE and RETURN from TOKEN_REWARD and VALUE by GAE (Schulman et al. 2016). The value
 * after the last token is 0. Without values, all are 0. */
void estimate_advantages(Sample *sample, double gamma, double lambda);
