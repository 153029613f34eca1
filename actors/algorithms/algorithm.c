#include "actors/algorithms/algorithm.h"

Algorithm algorithm_for(const Config *config)
{
    static const Algorithm *const algorithms[N_ALGORITHMS] = {
        &ppo, &remax, &grpo, &rloo, &reinforce_pp, &dpo, &sft, &reward_model};
    Algorithm algorithm = *algorithms[config->algorithm];
    algorithm.roles[POLICY] = true;
    algorithm.roles[REFERENCE] = config_has_reference(config);
    algorithm.roles[GENERATOR] = config_generates(config);
    algorithm.roles[REWARD] = reward_needs_actor(&config->reward);
    return algorithm;
}
