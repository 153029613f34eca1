/* The sections `rl`, `dpo` and `reward_model`. */
#pragma once

#include "protocol/loss.h"

enum { MAX_STALENESS = 8 };

typedef enum { SWITCH_AUTO, SWITCH_OFF, SWITCH_ON } Switch;
typedef enum { KL_IN_REWARD, KL_IN_LOSS } KlPlace;
typedef enum { ESTIMATOR_AUTO, ESTIMATOR_K1, ESTIMATOR_K2, ESTIMATOR_K3 } EstimatorChoice;
typedef enum { RATIO_OF_TOKEN, RATIO_OF_SEQUENCE } Ratio;
typedef enum {
    AVERAGE_TOKEN,
    AVERAGE_SEQUENCE,
    AVERAGE_SEQUENCE_SUM,
    AVERAGE_CONSTANT
} LossAverage;

typedef struct {
    int passes, minibatch_size, samples_per_prompt, critic_warmup, max_staleness;
    double kl_coef, kl_target, kl_horizon, kl_stop;
    KlPlace kl_in;
    EstimatorChoice kl_estimator;
    Ratio ratio;
    LossAverage loss_average;
    double clip, clip_high, dual_clip, value_clip, score_clip;
    double gamma, lambda, entropy_coef;
    double missing_eos_penalty, overlong_penalty;
    int overlong_buffer;
    bool whiten, group_std, group_baseline, drop_uniform_groups, drop_truncated;
    double lm_coef;
    int lm_batch_size;
    Switch recompute_logprobs;
} RlConfig;

static inline KlEstimator rl_estimator(const RlConfig *rl)
{
    if (rl->kl_estimator == ESTIMATOR_AUTO)
        return rl->kl_in == KL_IN_LOSS ? KL_K3 : KL_K1;
    return (KlEstimator)(rl->kl_estimator - ESTIMATOR_K1);
}

typedef struct {
    Preference loss;
    double beta, margin, label_smoothing, nll_coef;
    bool length_normalize;
} DpoConfig;

typedef struct {
    double margin, center_coef;
} RewardModelConfig;
