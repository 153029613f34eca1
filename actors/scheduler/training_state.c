/* Puts the state of the training into a checkpoint, and takes it up from one. */
#include "actors/scheduler/training_parts.h"
#include "base/log.h"
#include "engines/store/checkpoint.h"

Status training_save_checkpoint(Training *t, bool is_last, bool owes_evaluation, Error *err)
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
    training_note_state(t, "saving", run->step);
    return checkpointer_finish(&t->checkpointer, err);
}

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

Status training_start(Training *t, Error *err)
{
    Run *run = t->run;
    training_note_state(t, t->checkpointer.began > 0 ? "recovering" : "starting", run->step);
    cluster_note_checkpoint(run->cluster, t->start.is_saved[POLICY] ? run->step : -1);
    TRY(cluster_start(run->cluster, &t->start, err));
    t->checkpointer.began = clock_seconds();
    return OK;
}

Status training_roll_back(Training *t, Error *err)
{
    Error ignored;
    const char *output = t->run->config->output;
    training_note_state(t, "recovering", t->run->step - t->is_updating);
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
