#include "actors/scheduler/training.h"

#include <string.h>

#include "actors/scheduler/report.h"
#include "actors/scheduler/saving.h"
#include "base/log.h"
#include "base/signals.h"
#include "engines/store/checkpoint.h"

static Status restore(Training *t, const ResumePoint *from, Error *err)
{
    Run *run = t->run;
    Progress *p = &t->progress;
    bool is_saved = from->checkpoint.text[0];
    json_decref(p->unevaluated);
    *p = (Progress){0};
    if (is_saved)
        TRY(progress_read(p, run->config, from->checkpoint.text, err));
    if (!is_saved || p->first_kl_coef != run->config->rl.kl_coef)
        p->kl_coef = p->first_kl_coef = run->config->rl.kl_coef;
    p->reached_kl_stop &= !from->changed;
    p->models_saved &= !from->forked;
    p->best.found &= !from->forked;

    t->start = (TrainerStart){from->checkpoint};
    for (Role role = 0; role < N_ROLES; role++) {
        t->start.is_saved[role] = is_saved && p->versions[role] >= 0;
        run->versions[role] = t->start.versions[role] = MAX(p->versions[role], 0);
        run->skipped_in_a_row[role] = p->skipped_in_a_row[role];
    }
    run->step = t->order.steps_before = p->step;
    t->order.rows_before = p->rows;
    t->order.tokens_before = p->tokens;
    run->n_steps = data_order_steps(&t->order);
    run->kl_coef = p->kl_coef;
    run->has_published = t->is_updating = false;
    t->checkpointer.is_asked_for = false;
    TRY(kept_state_read(&t->kept, from->checkpoint.text, err));
    TRY(scoring_replay_from(run->scoring, run->config->output, p->step, err));
    return is_saved && !from->changed
               ? lookahead_load(&t->lookahead, run, &t->order, from->checkpoint.text, err)
               : OK;
}

Status training_open(Training *t, Error *err)
{
    t->order = data_order_create(t->run->config, &t->run->inputs.train);
    t->checkpointer = (Checkpointer){t->run, t->folder, &t->kept};
    TRY(restore(t, &t->origin, err));
    int64_t step = t->origin.checkpoint.text[0] ? t->run->step : -1;
    if (step > 0 &&
        step + t->lookahead.n < MIN(step + t->run->config->rl.max_staleness, t->run->n_steps) &&
        !t->origin.changed)
        log_warning("%s lacks batches that were to be drawn ahead, so newer weights will draw "
                    "them, and the result may differ from an unbroken run's",
                    t->origin.checkpoint.text);
    t->written.samples = step;
    t->written.metrics = t->written.answers = step - (t->progress.unevaluated != NULL);
    return t->progress.unevaluated ? run_folder_forget_from(t->folder, step, err) : OK;
}

static bool is_at_end(const Training *t)
{
    return t->run->step >= t->run->n_steps || t->progress.reached_kl_stop;
}

bool training_is_done(const Training *t)
{
    return is_at_end(t) && t->progress.models_saved && !t->progress.unevaluated;
}

static void note_state(const Training *t, const char *state, int64_t finished)
{
    cluster_note_progress(t->run->cluster, state, finished, t->run->n_steps);
}

Status training_start(Training *t, Error *err)
{
    Run *run = t->run;
    note_state(t, t->checkpointer.began > 0 ? "recovering" : "starting", run->step);
    cluster_note_checkpoint(run->cluster, t->start.is_saved[POLICY] ? run->step : -1);
    TRY(cluster_start(run->cluster, &t->start, err));
    t->checkpointer.began = clock_seconds();
    return OK;
}

/* Past the last step too if that is checkpointed, so that a run given more steps goes on as if it
 * had had them from the start. */
static int64_t last_to_collect(const Run *run)
{
    int64_t last = run->step + run->config->rl.max_staleness;
    return run->config->checkpoint.keep ? last : MIN(last, run->n_steps);
}

static Status begin_step(Training *t, Error *err)
{
    Run *run = t->run;
    note_state(t, "training", run->step++);
    metrics_begin(&run->metrics, run->step);
    run->metrics.scope = "train";
    memset(run->updates, 0, sizeof run->updates);
    memset(run->seconds, 0, sizeof run->seconds);
    run->agenda.flops = 0;
    t->step_began = clock_seconds();
    kept_state_begin_step(&t->kept);
    TRY(lookahead_fill(&t->lookahead, run, t->algorithm, &t->order, last_to_collect(run), err));
    TRY(lookahead_take(&t->lookahead, run, &t->rollout, err));
    t->is_in_step = t->is_updating = true;
    return OK;
}

static Status record_step(Training *t, Error *err)
{
    Run *run = t->run;
    const Rollout *rollout = &t->rollout;
    if (config_is_online(run->config))
        TRY(publish_weights(run, err));
    t->is_updating = t->progress.models_saved = false;
    double seconds = clock_seconds() - t->step_began;
    int64_t tokens = data_order_tokens(&t->order, run->step);
    if (tokens)
        metrics_set(&run->metrics, "tokens", (double)tokens);
    const Updates *policy = &run->updates[POLICY];
    if (policy->stats.balance > 0)
        metrics_set(&run->metrics, "balance_loss", policy->stats.balance / policy->updates);
    report_step(run, rollout, seconds, run->agenda.flops);
    t->step_seconds += seconds;
    report_progress(run, t->step_seconds / (double)++t->steps_timed);
    if (!t->folder->samples || run->step <= t->written.samples)
        return OK;
    t->written.samples = run->step;
    return report_samples(t->folder->samples, run, rollout, run->config->logging.samples, err);
}

static bool reaches_kl_stop(const Run *run)
{
    double limit = run->config->rl.kl_stop, kl = metrics_get(&run->metrics, "train/kl");
    if (!(limit > 0 && kl >= limit))
        return false;
    log_info("stopping after step %lld: train/kl is %.3f, and rl.kl_stop is %g",
             (long long)run->step, kl, limit);
    return true;
}

static Status finish_step(Training *t, Status learnt, Error *err)
{
    if (learnt)
        kept_state_undo_step(&t->kept);
    Status status = learnt ? learnt : record_step(t, err);
    rollout_free(&t->rollout);
    t->is_in_step = false;
    t->progress.reached_kl_stop = status == OK && reaches_kl_stop(t->run);
    return status;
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
    note_state(t, "evaluating", run->step);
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
    note_state(t, "saving", t->run->step);
    if (!t->progress.models_saved)
        TRY(save_models(t->run, err));
    t->progress.models_saved = true;
    return OK;
}

static Status save_checkpoint(Training *t, bool is_last, bool owes_evaluation, Error *err)
{
    const Run *run = t->run;
    /* A rollout that failed will end the run or roll it back when its step comes. */
    if (!run->config->checkpoint.keep || (!lookahead_settle(&t->lookahead) && !is_last))
        return OK;
    Progress p = t->progress;
    p.step = run->step;
    p.rows = data_order_position(&t->order, run->step);
    p.tokens = data_order_tokens(&t->order, run->step);
    p.kl_coef = run->kl_coef;
    p.unevaluated = owes_evaluation ? run->metrics.row : NULL;
    for (Role role = 0; role < N_ROLES; role++) {
        bool trains = t->algorithm->roles[role] && role_trains(role, FOR_TRAINING);
        p.versions[role] = trains ? run->versions[role] : -1;
        p.skipped_in_a_row[role] = run->skipped_in_a_row[role];
    }
    checkpointer_begin(&t->checkpointer, &p, &t->lookahead, is_last);
    if (!is_last)
        return OK;
    note_state(t, "saving", run->step);
    return checkpointer_finish(&t->checkpointer, err);
}

/* A batch system kills soon after it asks, so the checkpoint comes first, and an evaluation is left
 * to the resumed run. */
static Status stop_here(Training *t, Error *err)
{
    Error later;
    TRY(write_metrics(t, err));
    Status status = save_checkpoint(t, true, evaluation_is_due(t), err);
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
        TRY(save_checkpoint(t, *is_last, false, err));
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
    return is_last ? OK : begin_step(t, err);
}

static Status roll_back(Training *t, Error *err)
{
    Error ignored;
    const char *output = t->run->config->output;
    note_state(t, "recovering", t->run->step - t->is_updating);
    lookahead_clear(&t->lookahead, t->run);
    checkpointer_finish(&t->checkpointer, &ignored);
    ResumePoint from = {0};
    TRY(checkpoint_find_newest(output, &from.step, err));
    from.checkpoint = checkpoint_path(output, from.step);
    if (from.step < 0 || (from.step == t->origin.step && t->origin.changed))
        from = t->origin;
    log_info("going back to %s", from.checkpoint.text[0] ? from.checkpoint.text : "the start");
    TRY(restore(t, &from, err));
    return training_start(t, err);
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
    Status status = t->is_in_step ? finish_step(t, learnt, err) : take_up(t, err);
    while (status || advance(t, err)) {
        long long step = t->run->step;
        if (!cluster_must_roll_back(t->run->cluster) && end_early(t, err) == OK)
            break;
        /* Asked again, as a trainer may have been lost while it saved. */
        if (!cluster_must_roll_back(t->run->cluster) || roll_back(t, err))
            return error_wrap(FAILED, err, "step %lld", step);
        status = take_up(t, err);
    }
    if (!t->is_in_step)
        explain_stop(t);
    return OK;
}

Status training_drop_step(Training *t, Error *err)
{
    finish_step(t, FAILED, err);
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
