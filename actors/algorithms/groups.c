#include "actors/algorithms/groups.h"

#include <stdlib.h>

#include "actors/algorithms/policy_update.h"

/* Two passes, so that equal scores have no deviation. */
static void measure(Group *group)
{
    double sum = 0, squares = 0;
    for (int i = 0; i < group->n; i++)
        sum += group->scores[i];
    group->mean = sum / group->n;
    for (int i = 0; i < group->n; i++)
        squares += pow(group->scores[i] - group->mean, 2);
    group->deviation = sqrt(squares / fmax(group->n - 1, 1));
}

static bool is_uniform(const Group *group)
{
    for (int i = 1; i < group->n; i++)
        if (fabsf(group->samples[i].score - group->samples[0].score) > 0)
            return false;
    return true;
}

Status learn_by_groups(Run *run, Rollout *rollout, KlUse kl,
                       void (*assign)(const Run *, const Group *), Error *err)
{
    const RlConfig *rl = &run->config->rl;
    Batch *batch = &rollout->batch;
    TRY(take_old_logprobs(run, batch, err));
    Group group = {batch->samples, rl->samples_per_prompt, NEW(double, rl->samples_per_prompt)};
    int n_uniform = 0;
    for (; group.samples < batch->samples + batch->n; group.samples += group.n) {
        bool uniform = is_uniform(&group);
        n_uniform += uniform;
        for (int i = 0; i < group.n; i++) {
            Sample *s = &group.samples[i];
            s->left_out = uniform && rl->drop_uniform_groups;
            group.scores[i] = shaped_score(run, s) -
                              (kl == KL_IN_SCORE ? reply_penalty(kl_in_reward(run), s) : 0);
        }
        measure(&group);
        assign(run, &group);
    }
    free(group.scores);
    if (group.n > 1)
        metrics_set(&run->metrics, "uniform_groups", (double)n_uniform / rollout->n_rows);
    TRY(update_clipped(run, rollout, NULL, err));
    finish_online_step(run, batch);
    return OK;
}
