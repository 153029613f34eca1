#include "actors/scheduler/folder/resume_terms.h"

#include <stdlib.h>
#include <string.h>

#include "actors/scheduler/progress.h"
#include "actors/steps/schedule.h"
#include "base/log.h"

enum { LISTED_BYTES = 1200 }; /* Leaves an Error room for the advice. */

void terms_release(Terms *t)
{
    json_decref(t->record);
    config_free(&t->before);
    changes_free(&t->changes);
    *t = (Terms){t->config, t->inputs, t->catalogue};
}

Status terms_compare(Terms *t, const char *folder, Error *err)
{
    terms_release(t);
    TRY(run_record_read(&t->record, folder, err));
    if (run_record_config(t->record, &t->before, err))
        return error_wrap(BAD_INPUT, err, "this Troupe cannot take the settings in %s",
                          path_join(folder, RECORD_FILE).text);
    t->changes = config_changes(&t->before, t->config);
    run_record_compare_files(t->record, t->catalogue, &t->changes.results);
    return OK;
}

static Text join(const StringList *lines, const char *separator)
{
    Text text = {0};
    int i = 0;
    for (; i < lines->n && (!i || text.length + strlen(lines->items[i]) < LISTED_BYTES); i++)
        text_appendf(&text, "%s%.*s", i ? separator : "", LISTED_BYTES, lines->items[i]);
    if (i < lines->n)
        text_appendf(&text, "%sand %d more", separator, lines->n - i);
    return text;
}

Status terms_refuse_changes(const Terms *t, const ResumePoint *from, Error *err)
{
    if (!t->changes.results.n)
        return OK;
    Text list = join(&t->changes.results, "\n  ");
    error_set(err,
              "output: %s holds a run whose results these changes would affect:\n  %s\n"
              "Pass resume=force to go on with them, resume=never to move that run aside, or "
              "another output and resume=%s to fork from a checkpoint",
              t->config->output, list.data,
              from->checkpoint.text[0] ? from->checkpoint.text : "PATH");
    text_free(&list);
    return BAD_INPUT;
}

/* As the run would be, going on from the checkpoint. */
static DataOrder order_for(const Terms *t, const Config *config)
{
    DataOrder order = data_order_create(config, &t->inputs->train);
    order.steps_before = t->steps_taken;
    order.rows_before = t->rows_taken;
    order.tokens_before = t->tokens_taken;
    return order;
}

Status terms_check_length(Terms *t, const ResumePoint *from, Error *err)
{
    Progress progress;
    TRY(progress_read(&progress, t->config, from->checkpoint.text, err));
    json_decref(progress.unevaluated);
    t->steps_taken = progress.step;
    t->rows_taken = progress.rows;
    t->tokens_taken = progress.tokens;
    DataOrder order = order_for(t, t->config);
    bool by_steps = order.last_step < progress.step;
    Status status = OK;
    if (by_steps || order.total_rows < progress.rows)
        status = bad_input(err,
                           "%s ends the run after %lld %s, and %s is past that; raise it, as it "
                           "counts from the run's very start, or fork from an earlier checkpoint",
                           by_steps ? "steps" : "epochs",
                           (long long)(by_steps ? order.last_step : order.total_rows),
                           by_steps ? "steps" : "rows", from->checkpoint.text);
    /* The step that reaches the budget may pass it, so only a lowered one is refused. */
    else if (order.token_budget && order.token_budget < t->before.tokens &&
             order.token_budget < progress.tokens)
        status = bad_input(err,
                           "tokens ends the run after %lld tokens, and %s is past that; raise it, "
                           "as it counts from the run's very start, or fork from an earlier "
                           "checkpoint",
                           (long long)order.token_budget, from->checkpoint.text);
    data_order_destroy(&order);
    return status;
}

static int64_t count_steps(const Terms *t, const Config *config)
{
    DataOrder order = order_for(t, config);
    int64_t steps = data_order_steps(&order);
    data_order_destroy(&order);
    return steps;
}

static bool depends_on_length(const TrainerConfig *trainer)
{
    return trainer->schedule.name != SCHEDULE_CONSTANT ||
           (trainer->schedule.warmup > 0 && trainer->schedule.warmup < 1);
}

static void warn_of_schedule(const Terms *t)
{
    const Config *config = t->config;
    Config with_old_limits = *config;
    with_old_limits.steps = t->before.steps;
    with_old_limits.epochs = t->before.epochs;
    with_old_limits.tokens = t->before.tokens;
    int64_t old = count_steps(t, &with_old_limits), new = count_steps(t, config);
    if (old != new && (depends_on_length(&config->policy) || depends_on_length(&config->critic)))
        log_warning("the learning rate's schedule %s from %lld steps to %lld, so the run will not "
                    "equal one that was this long from the start",
                    new > old ? "stretches" : "shrinks", (long long)old, (long long)new);
}

static void warn_of(const StringList *lines, const char *what)
{
    Text list = join(lines, ", ");
    if (lines->n)
        log_warning("%s (%s)", what, list.data);
    text_free(&list);
}

void terms_accept(const Terms *t, ResumePoint *from, json_t *record, const char *by)
{
    const StringList *results = &t->changes.results;
    for (int i = 0; i < results->n; i++)
        (from->forked ? log_info : log_warning)("changed after step %lld: %s",
                                                (long long)from->step, results->items[i]);
    if ((from->changed = results->n))
        run_record_add_changes(record, from->step, by, results);
    if (!from->checkpoint.text[0])
        return;
    warn_of(&t->changes.rounding, "rounding may differ from an unbroken run's");
    warn_of(&t->changes.services, "a reward service has moved, and is taken to score as before");
    warn_of_schedule(t);
}
