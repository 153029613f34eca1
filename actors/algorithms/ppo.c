/* PPO (Schulman et al. 2017) with a per-token KL penalty (Ziegler et al. 2019). */
#include "actors/algorithms/online.h"
#include "actors/algorithms/policy_update.h"

static Loss critic_loss(const Run *run, const Batch *batch)
{
    const RlConfig *rl = &run->config->rl;
    return (Loss){LOSS_VALUE, (double)batch_reply_tokens(batch), .value_clip = rl->value_clip,
                  .gamma = rl->gamma, .lambda = rl->lambda};
}

static void update_critic(Run *run, const Batch *minibatch, bool ends_step)
{
    submit_update(run, CRITIC, minibatch, critic_loss(run, minibatch), ends_step);
}

/* One forward pass can serve both the values and the first update, with the same bits. But the
 * policy then waits for the critic's backward, so that pays only if the two take turns anyway. */
static Status take_values(Run *run, Batch *batch, Error *err)
{
    if (run->trainers_take_turns && first_update_takes_all(run, batch)) {
        submit_values_with_gradient(run, batch, critic_loss(run, batch));
        return wait_for(run, PHASE_UPDATE, err);
    }
    submit_values(run, batch);
    return wait_for(run, PHASE_SCORE, err);
}

static Status learn(Run *run, Rollout *rollout, Error *err)
{
    const RlConfig *rl = &run->config->rl;
    Batch *batch = &rollout->batch;
    TRY(take_old_logprobs(run, batch, err));
    for (Sample *s = batch->samples; s < batch->samples + batch->n; s++)
        if (!s->left_out)
            set_token_rewards(s, shaped_score(run, s), kl_in_reward(run));
    TRY(take_values(run, batch, err));
    for (Sample *s = batch->samples; s < batch->samples + batch->n; s++)
        if (!s->left_out)
            estimate_advantages(s, rl->gamma, rl->lambda);
    TRY(update_clipped(run, rollout, update_critic, err));
    finish_online_step(run, batch);
    return OK;
}

const Algorithm ppo = {.unit_samples = 1, .collect = collect_replies, .learn = learn};
