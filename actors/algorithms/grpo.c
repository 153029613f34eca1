/* GRPO (Shao et al. 2024): a reply's advantage is its score, normalized within its group. Dr. GRPO
 * (Liu et al. 2025) does not divide by the deviation. */
#include "actors/algorithms/groups.h"

static const double EPSILON = 1e-4;

static void assign_advantages(const Run *run, const SampleGroup *group)
{
    double scale = run->config->rl.group_std ? 1 / (group->deviation + EPSILON) : 1;
    for (int i = 0; i < group->n; i++)
        set_advantage(group->samples[i], (group->scores[i] - group->mean) * scale);
}

static Status learn(Run *run, Rollout *rollout, Error *err)
{
    return learn_by_groups(run, rollout, KL_IN_SCORE, assign_advantages, err);
}

const Algorithm grpo = {.unit_samples = 1, .collect = collect_replies, .learn = learn};
