/* The arithmetic between rewards and losses. */
#pragma once

#include "protocol/loss.h"
#include "protocol/returns.h"

/* What each token of a reply pays for leaving the reference. */
typedef struct {
    double coef;
    KlEstimator estimator;
} KlPenalty;

double token_penalty(KlPenalty kl, const Sample *sample, int token);
double reply_penalty(KlPenalty kl, const Sample *sample);

/* To +-limit; a limit of 0 is off. */
double clipped(double x, double limit);

/* Each token pays its penalty, and the last one earns the score. */
void set_token_rewards(Sample *sample, double score, KlPenalty kl);
void set_advantage(Sample *sample, double advantage); /* Of every token. */
/* To mean 0 and deviation 1 over all of the batch's tokens. */
void whiten_advantages(Batch *batch);

/* Ziegler et al. 2019, section 2.2. `pace` is the step's share of the horizon. */
double adapted_kl_coef(double kl_coef, double kl, double target, double pace);
