/* PPO (Schulman et al. 2017, algorithm 1) with a per-token KL penalty (Ziegler et al. 2019). */
#include "actors/algorithms/critic.h"
#include "actors/algorithms/policy_update.h"
#include "actors/algorithms/reply_metrics.h"

/* y ~ pi_old(. | x), with its score R(x, y) and log pi_ref(y | x). */
static Status collect(Run *run, Rollout *rollout, Error *err)
{
    return sample_and_score(run, rollout, NO_BASELINE, err);
}

static Status update(Run *run, const Batch *minibatch, bool is_last, Error *err)
{
    /* Minimize (V - return)^2. */
    submit_update(run, CRITIC, minibatch, critic_loss(run, minibatch), is_last);
    if (run->step <= run->config->rl.critic_warmup)
        return wait_for(run, PHASE_UPDATE, err);
    /* Maximize min(ratio A, clip(ratio, 1 - eps, 1 + eps) A), where ratio = pi / pi_old. */
    return update_policy(run, minibatch, clipped_loss(run, minibatch), is_last, err);
}

static Status learn(Run *run, Rollout *rollout, Error *err)
{
    const RlConfig *rl = &run->config->rl;
    Batch *batch = &rollout->batch;
    TRY(take_old_logprobs(run, batch, err));

    /* r_t = -beta log(pi_old / pi_ref), and the last token also earns R. */
    for (Sample *s = batch->samples; s < batch->samples + batch->n; s++)
        if (!s->left_out)
            set_token_rewards(s, shaped_score(run, s), kl_in_reward(run));

    /* A_t = sum over l of (gamma lambda)^l delta_(t+l); delta_t = r_t + gamma V_(t+1) - V_t. */
    TRY(take_values(run, batch, err));
    for (Sample *s = batch->samples; s < batch->samples + batch->n; s++)
        if (!s->left_out)
            estimate_advantages(s, rl->gamma, rl->lambda);

    TRY(for_each_minibatch(run, rollout, update, err)); /* K epochs: rl.passes. */
    finish_online_step(run, batch);
    return OK;
}

const Algorithm ppo = {.unit_samples = 1, .collect = collect, .learn = learn};
