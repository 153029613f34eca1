/* ReMax (Li et al. 2024): REINFORCE with the greedy reply's score as the baseline, in the form of
 * the authors' code. Token t of T weighs gamma^(T - t + 1) * clip(score - baseline) - kl_coef * k1.
 */
#include <stdlib.h>

#include "actors/algorithms/policy_update.h"
#include "actors/algorithms/reply_metrics.h"

static Status collect(Run *run, Rollout *rollout, Error *err)
{
    return sample_and_score(run, rollout, GREEDY_BASELINE, err);
}

static double importance(const Run *run, const Sample *s, int t)
{
    double log_ratio = (double)s->columns[OLD_LOGPROB].at[t] - s->columns[SAMPLER_LOGPROB].at[t];
    return importance_cap(run) > 0 ? fmin(exp(log_ratio), importance_cap(run)) : 1;
}

static Status learn(Run *run, Rollout *rollout, Error *err)
{
    const Config *c = run->config;
    Batch *batch = &rollout->batch;
    TRY(take_old_logprobs(run, batch, err));
    double baselines = 0;
    for (int i = 0; i < batch->n; i++) {
        Sample *s = &batch->samples[i];
        const Sample *greedy = rollout_baseline(rollout, i);
        s->left_out |= !sample_is_scored(greedy);
        if (s->left_out)
            continue;
        double gain =
            (s->score - length_penalty(run, s)) - (greedy->score - length_penalty(run, greedy));
        double discounted = clipped(gain, c->rl.score_clip);
        float *weights = sample_column(s, ADVANTAGE);
        for (int t = s->reply.n - 1; t >= 0; t--) {
            discounted *= c->rl.gamma;
            weights[t] = (float)(importance(run, s, t) *
                                 (discounted - token_penalty(kl_in_reward(run), s, t)));
        }
        baselines += greedy->score;
    }
    Batch kept = samples_to_train(run, batch);
    metrics_set(&run->metrics, "baseline", baselines / kept.n);
    Status status =
        kept.n ? update_policy(run, &kept, policy_loss(run, LOSS_WEIGHTED, &kept), true, err) : OK;
    free(kept.samples);
    TRY(status);
    finish_online_step(run, batch);
    return OK;
}

const Algorithm remax = {
    .unit_samples = 1, .baseline_samples = 1, .collect = collect, .learn = learn};
