/* What a trainer is asked to minimize, and what it reports. */
#pragma once

#include <math.h>

typedef enum {
    LOSS_CLIPPED,  /* PPO's, a token at a time. */
    LOSS_WEIGHTED, /* -ADVANTAGE * log-probability: the caller gives each token's gradient. */
    LOSS_VALUE,    /* The critic's, a token at a time. */
    LOSS_DPO,      /* A pair at a time: chosen, then rejected. */
    N_LOSSES,
} LossKind;

typedef struct {
    LossKind kind;
    double denominator; /* Units in the whole optimizer step, so that micro-batches only add. */
    double temperature;
    double clip_low, clip_high, value_clip;
    double importance_cap; /* Above 0, tokens weigh min(old / sampler probability, this). */
    double entropy_coef;
    double beta;
} Loss;

/* Sums, each already over the denominator, but for the last two. */
typedef struct {
    double loss, clip_fraction, accuracy, margin;
    double chosen_logprob;
    double gap, gap_tokens; /* Against the sampler, over tokens that the same weights drew. */
} LossStats;

static inline void loss_stats_add_gap(LossStats *stats, float policy_logprob, float sampler_logprob)
{
    double gap = fabs((double)policy_logprob - sampler_logprob);
    stats->gap = fmax(stats->gap, isnan(gap) ? INFINITY : gap);
    stats->gap_tokens++;
}
