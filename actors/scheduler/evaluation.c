#include "actors/scheduler/evaluation.h"

#include "actors/algorithms/reply_metrics.h"
#include "actors/scheduler/report.h"
#include "actors/scheduler/saving.h"
#include "base/log.h"

Status read_held_out(const Run *run, const Dataset *data, Rollout *out, Error *err)
{
    *out = (Rollout){.step = run->step,
                     .version = run->versions[GENERATOR],
                     .evaluating = true,
                     .indices = NEW(int, data->n),
                     .n_rows = data->n};
    for (int i = 0; i < data->n; i++)
        out->indices[i] = i;
    return rollout_read_rows(out, data, err);
}

static Status measure_loss(Run *run, const Algorithm *algorithm, Rollout *rollout, Error *err)
{
    TRY(read_held_out(run, &run->inputs.eval, rollout, err));
    TRY(algorithm->collect(run, rollout, err));
    return algorithm->learn(run, rollout, err);
}

static Status measure_answers(Run *run, FILE *answers, Rollout *rollout, Error *err)
{
    /* An offline run has no other use for a generator. Without training it reads its own weights.
     */
    if (run->has_published)
        TRY(publish_weights(run, err));
    const RunInputs *in = &run->inputs;
    TRY(read_held_out(run, config_is_online(run->config) ? &in->eval : &in->questions, rollout,
                      err));
    TRY(evaluate_replies(run, rollout, err));
    return answers ? report_samples(answers, run, rollout, ALL, err) : OK;
}

Status evaluate_policy(Run *run, const Algorithm *algorithm, FILE *answers, Error *err)
{
    double began = clock_seconds();
    run->metrics.scope = "eval";
    Rollout rollout = {0};
    Status status =
        config_is_online(run->config) ? OK : measure_loss(run, algorithm, &rollout, err);
    rollout_free(&rollout);
    if (status == OK && config_generates(run->config))
        status = measure_answers(run, answers, &rollout, err);
    rollout_free(&rollout);
    scoresheet_close(run->sheet);
    run->sheet = NULL;
    run->metrics.scope = "time";
    metrics_set(&run->metrics, "eval", clock_seconds() - began);
    return status;
}

bool lower_is_better(const Config *config)
{
    const char *metric = config->checkpoint.best.metric;
    if (config->checkpoint.best.mode != BEST_AUTO)
        return config->checkpoint.best.mode == BEST_MIN;
    return string_is(metric, "eval/loss") || string_is(metric, "eval/perplexity") ||
           string_is(metric, "eval/kl") || string_is(metric, "eval/truncated");
}

Status keep_best(Run *run, Best *best, Error *err)
{
    const char *metric = run->config->checkpoint.best.metric;
    if (!metric)
        return OK;
    double value = metrics_get(&run->metrics, metric);
    bool improves = lower_is_better(run->config) ? value < best->value : value > best->value;
    if (best->found ? improves : !isnan(value)) {
        TRY(save_best(run, err));
        *best = (Best){true, value, run->step};
    }
    if (!best->found && starts_with(metric, "eval/reward/"))
        log_warning("checkpoint.best.metric: this evaluation has no %s", metric);
    run->metrics.scope = "eval";
    if (best->found)
        metrics_set(&run->metrics, "best_step", (double)best->step);
    return OK;
}
