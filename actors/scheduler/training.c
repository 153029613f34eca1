#include "actors/scheduler/training.h"

#include "actors/scheduler/report.h"
#include "actors/scheduler/saving.h"
#include "actors/scheduler/training_parts.h"
#include "base/log.h"
#include "base/signals.h"

static bool is_at_end(const Training *t)
{
    return t->run->step >= t->run->n_steps || t->progress.reached_kl_stop;
}

bool training_is_done(const Training *t)
{
    return is_at_end(t) && t->progress.models_saved && !t->progress.unevaluated;
}

static bool evaluation_is_due(const Training *t)
{
    const Config *config = t->run->config;
    if (!config_evaluates(config) || !t->run->metrics.row)
        return false;
    if (t->run->step == 0)
        return config->eval.at_start;
    return is_at_end(t) || (config->eval.every && t->run->step % config->eval.every == 0);
}

static Status evaluate(Training *t, Error *err)
{
    Run *run = t->run;
    training_note_state(t, "evaluating", run->step);
    bool is_new = run->step > t->written.answers;
    FILE *answers = is_new ? t->folder->eval_samples : NULL;
    TRY(t->evaluate ? t->evaluate(t->context, answers, err)
                    : evaluate_policy(run, t->algorithm, answers, err));
    t->written.answers = MAX(t->written.answers, run->step);
    report_evaluation(run);
    return keep_best(run, &t->progress.best, err);
}

static Status write_metrics(Training *t, Error *err)
{
    const Run *run = t->run;
    bool has_news = json_object_size(run->metrics.row) > 1 && run->step > t->written.metrics;
    if (!has_news)
        return OK;
    t->written.metrics = run->step;
    return metrics_write(&run->metrics, t->folder->metrics, err);
}

static Status save_final_models(Training *t, Error *err)
{
    training_note_state(t, "saving", t->run->step);
    if (!t->progress.models_saved)
        TRY(save_models(t->run, err));
    t->progress.models_saved = true;
    return OK;
}

/* A batch system kills soon after it asks, so the checkpoint comes first, and an evaluation is left
 * to the resumed run. */
static Status stop_here(Training *t, Error *err)
{
    Error later;
    TRY(write_metrics(t, err));
    Status status = training_save_checkpoint(t, true, evaluation_is_due(t), err);
    Status models = save_final_models(t, status ? &later : err);
    return status ? status : models;
}

/* At the end the model comes first, so that no evaluation can cost it. */
static Status end_step(Training *t, bool *is_last, Error *err)
{
    bool stops = stop_requested();
    *is_last = stops || is_at_end(t);
    if (stops)
        return stop_here(t, err);
    if (*is_last)
        TRY(save_final_models(t, err));
    if (evaluation_is_due(t))
        TRY(evaluate(t, err));
    TRY(write_metrics(t, err));
    if (*is_last || (t->run->metrics.row && checkpoint_is_due(&t->checkpointer)))
        TRY(training_save_checkpoint(t, *is_last, false, err));
    return OK;
}

/* Step 0 is the starting evaluation alone. A checkpoint's step has no row, unless it owes one. */
static Status take_up(Training *t, Error *err)
{
    Run *run = t->run;
    metrics_release(&run->metrics);
    if (!t->start.is_saved[POLICY])
        metrics_begin(&run->metrics, 0);
    else if (t->progress.unevaluated)
        run->metrics.row = json_deep_copy(t->progress.unevaluated);
    return t->algorithm->roles[GENERATOR] ? publish_weights(run, err) : OK;
}

static Status advance(Training *t, Error *err)
{
    bool is_last;
    TRY(end_step(t, &is_last, err));
    return is_last ? OK : training_begin_step(t, err);
}

/* Rewards and replicas fail between updates, so the models are as their last whole step left them.
 */
static Status save_what_is_whole(Training *t, Error *err)
{
    Run *run = t->run;
    bool has_trained = !isnan(metrics_get(&run->metrics, "time/step"));
    if (run->step > 0 && !has_trained && run->metrics.row) {
        run->step--;
        metrics_release(&run->metrics);
    }
    return stop_here(t, err);
}

/* A stop that comes while a step cannot be finished ends the run well, one step earlier. */
static Status end_early(Training *t, Error *err)
{
    Run *run = t->run;
    bool lacks_replicas = cluster_lacks_replicas(run->cluster);
    Error later;
    if (t->is_updating || !(lacks_replicas || scoring_gave_up(run->scoring)))
        return FAILED;
    if (save_what_is_whole(t, &later)) {
        if (!cluster_must_roll_back(run->cluster))
            log_error("%s", later.message);
        return FAILED;
    }
    if (!lacks_replicas || !stop_requested())
        return FAILED;
    log_warning("%s, so the run stops after step %lld", err->message, (long long)run->step);
    return OK;
}

static void explain_stop(const Training *t)
{
    const Run *run = t->run;
    if (run->step < t->written.metrics)
        log_warning("the stop came during a replay, so the saved model is that of step %lld, "
                    "though metrics.jsonl reaches step %lld",
                    (long long)run->step, (long long)t->written.metrics);
    if (!is_at_end(t) && run->config->checkpoint.keep)
        log_info("stopped after step %lld of %lld; to continue, give the same command%s",
                 (long long)run->step, (long long)run->n_steps,
                 string_is(run->config->resume, "never") ? " with resume=auto" : "");
}

Status training_next(Training *t, Status learnt, Error *err)
{
    Status status = t->is_in_step ? training_finish_step(t, learnt, err) : take_up(t, err);
    while (status || advance(t, err)) {
        long long step = t->run->step;
        if (!cluster_must_roll_back(t->run->cluster) && end_early(t, err) == OK)
            break;
        /* Asked again, as a trainer may have been lost while it saved. */
        if (!cluster_must_roll_back(t->run->cluster) || training_roll_back(t, err))
            return error_wrap(FAILED, err, "step %lld", step);
        status = take_up(t, err);
    }
    if (!t->is_in_step)
        explain_stop(t);
    return OK;
}

Status training_drop_step(Training *t, Error *err)
{
    training_finish_step(t, FAILED, err);
    return save_what_is_whole(t, err);
}

void training_close(Training *t)
{
    Error ignored;
    lookahead_clear(&t->lookahead, t->run);
    checkpointer_finish(&t->checkpointer, &ignored);
    json_decref(t->progress.unevaluated);
    rollout_free(&t->rollout);
    kept_state_release(&t->kept);
    data_order_destroy(&t->order);
    *t = (Training){0};
}
