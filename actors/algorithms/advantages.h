/* The arithmetic between rewards and losses. */
#pragma once

#include "protocol/batch.h"

/* k1: the policy's log-probability, from that column, less the reference's. */
static inline double token_kl(const Sample *sample, Column policy, int token)
{
    return (double)sample->columns[policy].at[token] - sample->columns[REFERENCE_LOGPROB].at[token];
}

/* To +-limit; a limit of 0 is off. */
double clipped(double x, double limit);

/* Fills ADVANTAGE and RETURN by GAE (Schulman et al. 2016). Each token earns -kl_coef * k1, the
 * last one also the score, and the value after it is 0. */
void estimate_advantages(Sample *sample, double score, double kl_coef, double gamma, double lambda);
/* To mean 0 and deviation 1 over all of the batch's tokens. */
void whiten_advantages(Batch *batch);

/* Ziegler et al. 2019, section 2.2. `pace` is the step's share of the horizon. */
double adapted_kl_coef(double kl_coef, double kl, double target, double pace);
