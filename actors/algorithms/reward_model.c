/* A reward model (Stiennon et al. 2020): the policy role holds a classifier with one output, which
 * learns to score a pair's chosen reply higher. */
#include "actors/algorithms/offline.h"

static Status collect(Run *run UNUSED, Rollout *rollout, Error *err UNUSED)
{
    rollout_add_pairs(rollout);
    return OK;
}

static Status learn(Run *run, Rollout *rollout, Error *err)
{
    const RewardModelConfig *c = &run->config->reward_model;
    Loss loss = {LOSS_RANKING, rollout->n_rows, .margin = c->margin, .center_coef = c->center_coef};
    LossStats stats;
    TRY(take_loss(run, rollout, loss, &stats, err));
    record_preferences(&run->metrics, &stats);
    return OK;
}

const Algorithm reward_model = {.unit_samples = 2, .collect = collect, .learn = learn};
