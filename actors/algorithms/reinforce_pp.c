/* REINFORCE++ (Hu et al. 2025): a token's advantage is the reward still to come, KL penalties
 * included, whitened over the batch. */
#include "actors/algorithms/groups.h"

static void assign_advantages(const Run *run, const SampleGroup *group)
{
    const RlConfig *rl = &run->config->rl;
    double baseline = rl->group_baseline ? group->mean : 0;
    for (int i = 0; i < group->n; i++) {
        set_token_rewards(group->samples[i], group->scores[i] - baseline, kl_in_reward(run));
        estimate_advantages(group->samples[i], rl->gamma, 1);
    }
}

static Status learn(Run *run, Rollout *rollout, Error *err)
{
    return learn_by_groups(run, rollout, KL_PER_TOKEN, assign_advantages, err);
}

const Algorithm reinforce_pp = {.unit_samples = 1, .collect = collect_replies, .learn = learn};
