/* The arithmetic between rewards and losses. */
#pragma once

#include "protocol/batch.h"
#include "protocol/loss.h"

/* What each token of a reply pays for leaving the reference. */
typedef struct {
    double coef;
    KlEstimator estimator;
} KlPenalty;

double token_penalty(KlPenalty kl, const Sample *sample, int token);
double reply_penalty(KlPenalty kl, const Sample *sample);

/* To +-limit; a limit of 0 is off. */
double clipped(double x, double limit);

/* Fills ADVANTAGE and RETURN by GAE (Schulman et al. 2016). Each token pays its penalty, the
 * last one earns the score, and the value after it is 0. Without values, all are 0. */
void estimate_advantages(Sample *sample, double score, KlPenalty kl, double gamma, double lambda);
void set_advantage(Sample *sample, double advantage); /* Of every token. */
/* To mean 0 and deviation 1 over all of the batch's tokens. */
void whiten_advantages(Batch *batch);

/* Ziegler et al. 2019, section 2.2. `pace` is the step's share of the horizon. */
double adapted_kl_coef(double kl_coef, double kl, double target, double pace);
