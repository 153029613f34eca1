#include "actors/algorithms/offline.h"

Status take_loss(Run *run, const Rollout *rollout, Loss loss, LossStats *stats, Error *err)
{
    *stats = (LossStats){0};
    if (rollout->evaluating) {
        submit_loss(run, POLICY, &rollout->batch, loss, stats);
        TRY(wait_for(run, PHASE_SCORE, err));
    } else {
        submit_update(run, POLICY, &rollout->batch, loss, true);
        TRY(wait_for(run, PHASE_UPDATE, err));
        *stats = run->updates[POLICY].stats;
    }
    metrics_set(&run->metrics, "loss", stats->loss);
    return OK;
}

void record_preferences(Metrics *metrics, const LossStats *stats)
{
    metrics_set(metrics, "accuracy", stats->accuracy);
    metrics_set(metrics, "margin", stats->rewards[0] - stats->rewards[1]);
    metrics_set(metrics, "chosen_reward", stats->rewards[0]);
    metrics_set(metrics, "rejected_reward", stats->rewards[1]);
}
