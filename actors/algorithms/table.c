/* The built-in algorithms, by their names in the config. */
#include "actors/steps/algorithm.h"

extern const Algorithm ppo, remax, grpo, rloo, reinforce_pp, dpo, sft, reward_model, pretrain,
    distill, mlm, classify;

Algorithm algorithm_for(const Config *config)
{
    static const Algorithm custom = {.unit_samples = 1};
    static const Algorithm *const algorithms[N_ALGORITHMS] = {
        [ALGORITHM_PPO] = &ppo,
        [ALGORITHM_REMAX] = &remax,
        [ALGORITHM_GRPO] = &grpo,
        [ALGORITHM_RLOO] = &rloo,
        [ALGORITHM_REINFORCE_PP] = &reinforce_pp,
        [ALGORITHM_DPO] = &dpo,
        [ALGORITHM_SFT] = &sft,
        [ALGORITHM_REWARD_MODEL] = &reward_model,
        [ALGORITHM_PRETRAIN] = &pretrain,
        [ALGORITHM_DISTILL] = &distill,
        [ALGORITHM_MLM] = &mlm,
        [ALGORITHM_CLASSIFY] = &classify,
        [ALGORITHM_CUSTOM] = &custom,
    };
    Algorithm algorithm = *algorithms[config->algorithm];
    if (config->custom.rows == CUSTOM_PAIRS)
        algorithm.unit_samples = 2;
    algorithm.roles[POLICY] = true;
    algorithm.roles[CRITIC] = config_has_critic(config);
    algorithm.roles[REFERENCE] = config_has_reference(config);
    algorithm.roles[GENERATOR] = config_generates(config);
    algorithm.roles[REWARD] = reward_needs_actor(&config->reward);
    return algorithm;
}
