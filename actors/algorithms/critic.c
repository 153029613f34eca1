#include "actors/algorithms/critic.h"

#include "actors/algorithms/policy_update.h"

Loss critic_loss(const Run *run, const Batch *batch)
{
    const RlConfig *rl = &run->config->rl;
    return (Loss){LOSS_VALUE, (double)batch_reply_tokens(batch), .value_clip = rl->value_clip,
                  .gamma = rl->gamma, .lambda = rl->lambda};
}

/* One forward pass can serve both the values and the first update, with the same bits. But the
 * policy then waits for the critic's backward, so that pays only if the two take turns anyway. */
Status take_values(Run *run, Batch *batch, Error *err)
{
    if (run->trainers_take_turns && first_update_takes_all(run, batch)) {
        submit_values_with_gradient(run, batch, critic_loss(run, batch));
        return wait_for(run, PHASE_UPDATE, err);
    }
    submit_values(run, batch);
    return wait_for(run, PHASE_SCORE, err);
}
