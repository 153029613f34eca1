/* Sequence classification and regression, with transformers' three losses. */
#include "actors/algorithms/offline.h"

static Status collect(Run *run, Rollout *rollout, Error *err)
{
    for (const Row *row = rollout->rows; row < rollout->rows + rollout->n_rows; row++) {
        Sample *sample = batch_add(&rollout->batch);
        sample->prompt = tokens_copy(&row->prompt_ids);
        sample->second_segment = row->second_segment;
        json_t *label = json_loadb(row->label.data, row->label.length, JSON_DECODE_ANY, NULL);
        Status status = label_set_targets(&run->inputs.labels, label, &sample->targets, err);
        json_decref(label);
        TRY(status);
    }
    return OK;
}

static Status learn(Run *run, Rollout *rollout, Error *err)
{
    static const LossKind LOSSES[] = {[PROBLEM_SINGLE_LABEL] = LOSS_CLASS,
                                      [PROBLEM_MULTI_LABEL] = LOSS_MULTI_LABEL,
                                      [PROBLEM_REGRESSION] = LOSS_REGRESSION};
    Problem problem = run->inputs.labels.problem;
    LossStats stats;
    TRY(take_loss(run, rollout, (Loss){LOSSES[problem], rollout->n_rows}, &stats, err));
    if (problem != PROBLEM_REGRESSION)
        metrics_set(&run->metrics, "accuracy", stats.accuracy);
    return OK;
}

const Algorithm classify = {.unit_samples = 1, .collect = collect, .learn = learn};
