/* Supervised fine-tuning: the mean negative log-probability of the step's trained tokens. */
#include "actors/algorithms/offline.h"

static Status collect(Run *run UNUSED, Rollout *rollout, Error *err UNUSED)
{
    rollout_add_examples(rollout);
    return OK;
}

static Status learn(Run *run, Rollout *rollout, Error *err)
{
    Loss loss = {LOSS_LIKELIHOOD, (double)batch_trained_tokens(&rollout->batch), .temperature = 1};
    LossStats stats;
    TRY(take_loss(run, rollout, loss, &stats, err));
    if (rollout->evaluating)
        metrics_set(&run->metrics, "perplexity", exp(stats.loss));
    return OK;
}

const Algorithm sft = {.unit_samples = 1, .collect = collect, .learn = learn};
