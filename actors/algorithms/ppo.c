/* PPO (Schulman et al. 2017) with a per-token KL penalty (Ziegler et al. 2019). */
#include "actors/algorithms/online.h"
#include "actors/algorithms/policy_update.h"

static void update_critic(Run *run, const Batch *minibatch, bool ends_step)
{
    Loss loss = {LOSS_VALUE, (double)batch_reply_tokens(minibatch),
                 .value_clip = run->config->rl.value_clip};
    submit_update(run, CRITIC, minibatch, loss, ends_step);
}

static Status learn(Run *run, Rollout *rollout, Error *err)
{
    const RlConfig *rl = &run->config->rl;
    Batch *batch = &rollout->batch;
    submit_values(run, batch);
    TRY(wait_for(run, PHASE_SCORE, err));
    TRY(take_old_logprobs(run, batch, err));
    for (Sample *s = batch->samples; s < batch->samples + batch->n; s++)
        if (!s->left_out)
            estimate_advantages(s, shaped_score(run, s), kl_in_reward(run), rl->gamma, rl->lambda);
    TRY(update_clipped(run, rollout, update_critic, err));
    finish_online_step(run, batch);
    return OK;
}

const Algorithm ppo = {
    .roles = {[CRITIC] = true}, .unit_samples = 1, .collect = collect_replies, .learn = learn};
