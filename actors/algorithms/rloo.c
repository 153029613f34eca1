/* RLOO (Ahmadian et al. 2024): a reply's baseline is the mean score of the others in its group. */
#include "actors/algorithms/groups.h"

static void assign_advantages(const Run *run UNUSED, const SampleGroup *group)
{
    for (int i = 0; i < group->n; i++) {
        double others = (group->mean * group->n - group->scores[i]) / (group->n - 1);
        set_advantage(group->samples[i], group->scores[i] - others);
    }
}

static Status learn(Run *run, Rollout *rollout, Error *err)
{
    return learn_by_groups(run, rollout, KL_IN_SCORE, assign_advantages, err);
}

const Algorithm rloo = {.unit_samples = 1, .collect = collect_replies, .learn = learn};
