/* DPO (Rafailov et al. 2023). A pair's replies are neighbours, so their prompt is computed once. */
#include <math.h>

#include "actors/scheduler/run.h"

static Status collect(Run *run, Rollout *rollout, Error *err)
{
    for (int i = 0; i < 2 * rollout->n_rows; i++) {
        const Row *row = rollout_row(rollout, i / 2);
        Sample *sample = batch_add(&rollout->batch);
        sample->prompt = tokens_copy(&row->prompt_ids);
        sample->reply = tokens_copy(i % 2 ? &row->rejected : &row->chosen);
    }
    submit_logprobs(run, REFERENCE, &rollout->batch, 1, REFERENCE_LOGPROB);
    return wait_for(run, PHASE_SCORE, err);
}

static Loss dpo_loss(const Run *run, const Rollout *rollout)
{
    return (Loss){LOSS_DPO, rollout->n_rows, .temperature = 1, .beta = run->config->dpo.beta};
}

static void record_preferences(Run *run, const LossStats *stats)
{
    metrics_set(&run->metrics, "loss", stats->loss);
    metrics_set(&run->metrics, "accuracy", stats->accuracy);
    metrics_set(&run->metrics, "margin", stats->margin);
}

static Status learn(Run *run, Rollout *rollout, Error *err)
{
    submit_update(run, POLICY, &rollout->batch, dpo_loss(run, rollout));
    TRY(wait_for(run, PHASE_UPDATE, err));
    record_preferences(run, &run->updates[POLICY].stats);
    return OK;
}

static Status evaluate(Run *run, Rollout *rollout, Error *err)
{
    LossStats stats = {0};
    TRY(collect(run, rollout, err));
    submit_loss(run, POLICY, &rollout->batch, dpo_loss(run, rollout), &stats);
    TRY(wait_for(run, PHASE_SCORE, err));
    record_preferences(run, &stats);
    double chosen_tokens = 0;
    for (int i = 0; i < rollout->n_rows; i++)
        chosen_tokens += rollout_row(rollout, i)->chosen.n;
    metrics_set(&run->metrics, "perplexity",
                exp(-stats.chosen_logprob * rollout->n_rows / chosen_tokens));
    return OK;
}

const Algorithm dpo = {
    .roles = {[POLICY] = true, [REFERENCE] = true},
    .unit_samples = 2,
    .collect = collect,
    .learn = learn,
    .evaluate = evaluate,
};
