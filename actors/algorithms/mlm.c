/* Masked language modelling (Devlin et al. 2019), with sentence-order prediction if asked. */
#include "actors/algorithms/offline.h"
#include "base/random.h"
#include "engines/data/masking.h"

static Status collect(Run *run, Rollout *rollout, Error *err UNUSED)
{
    const MlmConfig *c = &run->config->mlm;
    Masking masking = {run->inputs.tokenizer, c->probability, c->mask_share, c->random_share,
                       c->sentence_order};
    /* Every evaluation masks alike, so that its results compare. */
    uint64_t key = random_key((uint64_t)run->config->seed, STREAM_MASKING,
                              rollout->evaluating ? -1 : rollout->step);
    for (int i = 0; i < rollout->n_rows; i++)
        mask_piece(&masking, &rollout->rows[i].prompt_ids, random_bits(key, (uint64_t)i),
                   batch_add(&rollout->batch));
    return OK;
}

static Status learn(Run *run, Rollout *rollout, Error *err)
{
    bool orders = run->config->mlm.sentence_order;
    Loss loss = {LOSS_MASKED, (double)batch_reply_tokens(&rollout->batch), .temperature = 1,
                 .sample_weight = orders ? 1.0 / rollout->n_rows : 0};
    LossStats stats;
    TRY(take_loss(run, rollout, loss, &stats, err));
    metrics_set(&run->metrics, "accuracy", stats.accuracy);
    if (orders) {
        metrics_set(&run->metrics, "masked_loss", stats.parts[0]);
        metrics_set(&run->metrics, "order_loss", stats.parts[1]);
        metrics_set(&run->metrics, "order_accuracy", stats.order_accuracy);
    }
    if (rollout->evaluating)
        metrics_set(&run->metrics, "perplexity", exp(stats.parts[0]));
    return OK;
}

const Algorithm mlm = {.unit_samples = 1, .collect = collect, .learn = learn};
