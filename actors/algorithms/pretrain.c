/* Pre-training: the likelihood of each next token of a corpus or, for T5, of its corrupted spans.
 */
#include "actors/algorithms/offline.h"
#include "actors/algorithms/windows.h"

static Status learn(Run *run, Rollout *rollout, Error *err)
{
    Loss loss = {LOSS_LIKELIHOOD, (double)batch_trained_tokens(&rollout->batch), .temperature = 1};
    LossStats stats;
    TRY(take_loss(run, rollout, loss, &stats, err));
    if (rollout->evaluating)
        metrics_set(&run->metrics, "perplexity", exp(stats.loss));
    else if (run->config->pretrain.curriculum.start_length)
        metrics_set(&run->metrics, "sequence_length", rollout->batch.samples[0].reply.n);
    return OK;
}

const Algorithm pretrain = {.unit_samples = 1, .collect = collect_text, .learn = learn};
