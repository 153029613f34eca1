/* DPO (Rafailov et al. 2023), with IPO (Azar et al. 2023), SLiC's hinge (Zhao et al. 2023) and
 * SimPO (Meng et al. 2024). */
#include <stdlib.h>

#include "actors/algorithms/offline.h"

/* The reference never changes, so it is asked about each row once. */
static Status take_reference_totals(Run *run, Rollout *rollout, Error *err)
{
    ReferenceTotals *cache = run->reference_totals[rollout->evaluating];
    Batch *batch = &rollout->batch, unknown = {0};
    for (int i = 0; i < batch->n; i++)
        if (!cache[rollout->indices[i / 2]].known)
            *batch_add(&unknown) = batch->samples[i];
    if (unknown.n)
        submit_logprobs(run, REFERENCE, &unknown, 1, REFERENCE_LOGPROB);
    Status status = wait_for(run, PHASE_SCORE, err);
    for (const Sample *s = unknown.samples; s < unknown.samples + unknown.n; s++) {
        batch->samples[s->id] = *s;
        cache[rollout->indices[s->id / 2]].totals[s->id % 2] = sample_total(s, REFERENCE_LOGPROB);
        cache[rollout->indices[s->id / 2]].known = status == OK; /* A replay asks again. */
    }
    free(unknown.samples);
    for (int i = 0; i < batch->n; i++)
        batch->samples[i].reference_total = cache[rollout->indices[i / 2]].totals[i % 2];
    return status;
}

static Status collect(Run *run, Rollout *rollout, Error *err)
{
    rollout_add_pairs(rollout);
    return config_has_reference(run->config) ? take_reference_totals(run, rollout, err) : OK;
}

static Status learn(Run *run, Rollout *rollout, Error *err)
{
    const DpoConfig *c = &run->config->dpo;
    double chosen_tokens = 0;
    for (int i = 0; i < rollout->n_rows; i++)
        chosen_tokens += rollout->rows[i].chosen.n;
    Loss loss = {LOSS_PREFERENCE,
                 rollout->n_rows,
                 .temperature = 1,
                 .mean_of_reply = c->length_normalize || c->loss == PREFERENCE_SIMPO,
                 .preference = c->loss,
                 .beta = c->beta,
                 .label_smoothing = c->label_smoothing,
                 .margin = c->margin,
                 .chosen_token_weight = c->nll_coef / chosen_tokens};
    LossStats stats;
    TRY(take_loss(run, rollout, loss, &stats, err));
    record_preferences(&run->metrics, &stats);
    metrics_set(&run->metrics, "chosen_logprob", stats.logprobs[0]);
    metrics_set(&run->metrics, "rejected_logprob", stats.logprobs[1]);
    if (rollout->evaluating)
        metrics_set(&run->metrics, "perplexity",
                    exp(-stats.logprobs[0] * rollout->n_rows / chosen_tokens));
    return OK;
}

const Algorithm dpo = {.unit_samples = 2, .collect = collect, .learn = learn};
