/* What a trainer is asked to minimize, and what it reports. */
#pragma once

#include <math.h>
#include <stdbool.h>

typedef enum {
    LOSS_CLIPPED,          /* PPO's, a token at a time. */
    LOSS_SEQUENCE_CLIPPED, /* GSPO's, with one ratio for a reply. */
    LOSS_WEIGHTED,   /* -ADVANTAGE * log-probability: the caller gives each token's gradient. */
    LOSS_LIKELIHOOD, /* -log-probability of each trained token. */
    LOSS_VALUE,      /* The critic's, a token at a time. */
    LOSS_PREFERENCE, /* DPO and its kin, a pair at a time: chosen, then rejected. */
    LOSS_RANKING,    /* A reward model's, on such a pair. */
    LOSS_DISTILL,    /* soft_weight T^2 KL(teacher || student) + the rest of LOSS_LIKELIHOOD. */
    LOSS_MASKED,     /* An encoder's -log-probability of each masked token, and sentence order. */
    /* A classifier's, a sample at a time. The last two are means over its outputs. */
    LOSS_CLASS,       /* Cross-entropy. */
    LOSS_MULTI_LABEL, /* Binary cross-entropy. */
    LOSS_REGRESSION,  /* Squared error. */
    N_LOSSES,
} LossKind;

typedef enum { KL_K1, KL_K2, KL_K3, N_KL_ESTIMATORS } KlEstimator;
typedef enum {
    PREFERENCE_SIGMOID,
    PREFERENCE_IPO,
    PREFERENCE_HINGE,
    PREFERENCE_SIMPO,
    N_PREFERENCES
} Preference;

/* Which part of its distribution a teacher gives. It sums to 1 over that part. */
typedef struct {
    int vocabulary; /* The ids below this, which both models have. 0: there is no teacher. */
    int top_k;      /* The likeliest of them; 0 for all. */
} Teaching;

static inline int teaching_width(Teaching teaching)
{
    return teaching.top_k ? teaching.top_k : teaching.vocabulary;
}

typedef struct {
    LossKind kind;
    double denominator; /* Units in the whole optimizer step, so that micro-batches only add. */
    double temperature;
    bool mean_of_reply; /* A token weighs 1 over its reply's length. */

    double clip_low, clip_high, dual_clip, value_clip;
    double importance_cap; /* Above 0, tokens weigh min(old / sampler probability, this). */
    double entropy_coef, kl_coef;
    KlEstimator kl_estimator;

    /* The critic takes its own outputs as VALUE, and RETURN from them and TOKEN_REWARD. */
    bool finds_values;
    double gamma, lambda;

    Preference preference;
    double beta, label_smoothing;
    double margin;              /* By which the chosen reply should win. */
    double chosen_token_weight; /* Of each chosen token's -log-probability. */
    double center_coef;

    Teaching teaching;
    double soft_weight;
    double sample_weight; /* Of each sample's sentence-order loss. */

    /* Of a mixture of experts' load-balancing term. The trainer sets it, from its own settings. */
    double balance_coef;
    double
        share; /* Of the update's tokens that this batch has, which weighs that term; 0 is all. */
} Loss;

/* Sums, each already over the denominator, but for clipped_tokens and the gap's. */
typedef struct {
    double loss, accuracy;
    double rewards[2], logprobs[2]; /* Of the chosen and the rejected reply. */
    double clipped_tokens;
    double gap, gap_tokens; /* Against the sampler, over tokens that the same weights drew. */
    double balance;         /* The experts' load-balancing term. */
    /* Of a mixed loss, unweighted: the tokens' cross-entropy; then the KL from the teacher, or the
     * sentence order's cross-entropy times sample_weight. */
    double parts[2];
    double order_accuracy; /* Times sample_weight. */
} LossStats;

/* Keeps exp, and so every gradient, finite. */
static inline double bounded_log_ratio(double log_ratio)
{
    return log_ratio < -20 ? -20 : log_ratio > 20 ? 20 : log_ratio;
}

/* Schulman 2020, from a token's log-probability under the policy less the reference's. */
static inline double kl_estimate(KlEstimator estimator, double log_ratio)
{
    return estimator == KL_K1 ? log_ratio
           : estimator == KL_K2
               ? log_ratio * log_ratio / 2
               : expm1(-bounded_log_ratio(log_ratio)) + bounded_log_ratio(log_ratio);
}

static inline void loss_stats_add(LossStats *total, const LossStats *part)
{
    total->loss += part->loss;
    total->accuracy += part->accuracy;
    for (int side = 0; side < 2; side++) {
        total->rewards[side] += part->rewards[side];
        total->logprobs[side] += part->logprobs[side];
        total->parts[side] += part->parts[side];
    }
    total->balance += part->balance;
    total->order_accuracy += part->order_accuracy;
    total->clipped_tokens += part->clipped_tokens;
    total->gap = fmax(total->gap, part->gap);
    total->gap_tokens += part->gap_tokens;
}

static inline void loss_stats_add_gap(LossStats *stats, float policy_logprob, float sampler_logprob)
{
    double gap = fabs((double)policy_logprob - sampler_logprob);
    stats->gap = fmax(stats->gap, isnan(gap) ? INFINITY : gap);
    stats->gap_tokens++;
}
