#include "actors/algorithms/groups.h"

#include <stdlib.h>

#include "actors/algorithms/policy_update.h"
#include "actors/algorithms/reply_metrics.h"

/* Two passes, so that equal scores have no deviation. */
static void measure(SampleGroup *group)
{
    double sum = 0, squares = 0;
    for (int i = 0; i < group->n; i++)
        sum += group->scores[i];
    group->mean = sum / group->n;
    for (int i = 0; i < group->n; i++)
        squares += pow(group->scores[i] - group->mean, 2);
    group->deviation = sqrt(squares / fmax(group->n - 1, 1));
}

static bool is_uniform(const SampleGroup *group)
{
    for (int i = 1; i < group->n; i++)
        if (fabsf(group->samples[i]->score - group->samples[0]->score) > 0)
            return false;
    return true;
}

static void gather_group(SampleGroup *group, const Run *run, Sample *replies, KlUse kl)
{
    group->n = 0;
    for (Sample *s = replies; s < replies + run->config->rl.samples_per_prompt; s++) {
        if (!sample_is_scored(s))
            continue;
        group->samples[group->n] = s;
        group->scores[group->n++] =
            shaped_score(run, s) - (kl == KL_IN_SCORE ? reply_penalty(kl_in_reward(run), s) : 0);
    }
}

static Status update(Run *run, const Batch *minibatch, bool is_last, Error *err)
{
    return update_policy(run, minibatch, clipped_loss(run, minibatch), is_last, err);
}

Status learn_by_groups(Run *run, Rollout *rollout, KlUse kl,
                       void (*assign)(const Run *, const SampleGroup *), Error *err)
{
    const RlConfig *rl = &run->config->rl;
    Batch *batch = &rollout->batch;
    TRY(take_old_logprobs(run, batch, err));
    int size = rl->samples_per_prompt, n_uniform = 0, n_compared = 0;
    /* A reply whose fellows all lack a score has nothing to be compared with. */
    int least = config_compares_replies(run->config) ? 2 : 1;
    SampleGroup group = {NEW(Sample *, size), .scores = NEW(double, size)};
    for (Sample *replies = batch->samples; replies < batch->samples + batch->n; replies += size) {
        gather_group(&group, run, replies, kl);
        bool uniform = group.n > 1 && is_uniform(&group);
        n_compared += group.n > 1;
        n_uniform += uniform;
        for (int i = 0; i < group.n; i++)
            group.samples[i]->left_out = group.n < least || (uniform && rl->drop_uniform_groups);
        if (group.n >= least) {
            measure(&group);
            assign(run, &group);
        }
    }
    free(group.samples);
    free(group.scores);
    if (n_compared)
        metrics_set(&run->metrics, "uniform_groups", (double)n_uniform / n_compared);
    TRY(for_each_minibatch(run, rollout, update, err));
    finish_online_step(run, batch);
    return OK;
}
