/* PPO (Schulman et al. 2017) with a per-token KL penalty (Ziegler et al. 2019). */
#include "actors/algorithms/advantages.h"
#include "actors/algorithms/minibatches.h"
#include "actors/algorithms/online.h"
#include "base/random.h"

static Status collect(Run *run, Rollout *rollout, Error *err)
{
    return sample_and_score(run, rollout, NO_BASELINE, err);
}

static Status update(Run *run, const Batch *minibatch, Error *err)
{
    const Config *c = run->config;
    Loss loss = policy_loss(run, LOSS_CLIPPED, minibatch);
    loss.clip_low = c->rl.clip;
    loss.clip_high = c->rl.clip_high;
    loss.importance_cap = importance_cap(run);
    if (run->step > c->rl.critic_warmup)
        submit_update(run, POLICY, minibatch, loss);
    submit_update(run, CRITIC, minibatch,
                  (Loss){LOSS_VALUE, loss.denominator, .value_clip = c->rl.value_clip});
    return wait_for(run, PHASE_UPDATE, err);
}

static Status learn(Run *run, Rollout *rollout, Error *err)
{
    const Config *c = run->config;
    Batch *batch = &rollout->batch;
    submit_values(run, batch);
    TRY(wait_for(run, PHASE_SCORE, err));
    TRY(take_old_logprobs(run, batch, err));

    for (Sample *s = batch->samples; s < batch->samples + batch->n; s++) {
        double score = clipped(s->score, c->rl.score_clip) - eos_penalty(run, s);
        estimate_advantages(s, score, run->kl_coef, c->rl.gamma, c->rl.lambda);
    }
    if (c->rl.whiten)
        whiten_advantages(batch);

    Minibatches minibatches = {batch, c->rl.passes, c->rl.minibatch_size,
                               random_key((uint64_t)c->seed, STREAM_MINIBATCHES, rollout->step)};
    Status status = OK;
    while (status == OK && minibatches_next(&minibatches))
        status = update(run, &minibatches.current, err);
    minibatches_end(&minibatches);
    TRY(status);

    const Updates *policy = &run->updates[POLICY];
    if (policy->updates)
        metrics_set(&run->metrics, "clip_fraction", policy->stats.clip_fraction / policy->updates);
    finish_online_step(run, batch);
    return OK;
}

const Algorithm ppo = {
    .roles =
        {[POLICY] = true, [REFERENCE] = true, [REWARD] = true, [CRITIC] = true, [GENERATOR] = true},
    .unit_samples = 1,
    .collect = collect,
    .learn = learn,
    .evaluate = evaluate_online,
};
