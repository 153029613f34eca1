/* A library caller's run, from its start to its finish. The loop is scheduler/training.c's. */
#include "actors/library/session.h"

#include <locale.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "actors/config/keys.h"
#include "actors/scheduler/report.h"
#include "base/log.h"
#include "base/signals.h"

/* The log and the request to stop belong to the process. */
static atomic_flag has_run = ATOMIC_FLAG_INIT;

const char *troupe_version(void)
{
    return TROUPE_VERSION;
}

void troupe_stop(void)
{
    request_stop();
}

void troupe_catch_signals(void)
{
    catch_stop_signals();
}

static Status load_config(Config *config, const char *path, char *const *overrides, Error *err)
{
    int n = 0;
    while (overrides && overrides[n])
        n++;
    if (!path)
        return bad_input(err, "troupe_start: the config's path is NULL");
    if (!string_is(localeconv()->decimal_point, "."))
        return bad_input(err, "troupe_start: numbers are read and written with a decimal point; "
                              "call setlocale(LC_NUMERIC, \"C\") first");
    TRY(config_load(config, path, overrides, n, err));
    if (config->algorithm != ALGORITHM_CUSTOM)
        return bad_input(err,
                         "%s: a library program needs `algorithm: custom`; `troupe run` runs %s",
                         path, algorithm_name(config->algorithm));
    return OK;
}

static Status open_session(troupe_run *handle, const char *path, char *const *overrides, Error *err)
{
    Session *s = handle->session;
    TRY(load_config(&s->config, path, overrides, err));
    TRY(find_program(err));
    s->driver = driver_create(&s->config);
    TRY(driver_start(s->driver, err));
    s->training = driver_training(s->driver);
    handle->run = s->training->run;
    s->has_ended = !driver_has_steps(s->driver);
    if (!s->has_ended)
        driver_start_telemetry(s->driver);
    return OK;
}

static troupe_status close_session(troupe_run *handle, Status status)
{
    Session *s = handle->session;
    if (s->driver)
        status = driver_finish(s->driver, status, &handle->err);
    troupe_status reported = report(status, &handle->err);
    config_free(&s->config);
    json_decref(s->read_settings);
    free(s);
    free(handle);
    log_stop_copying();
    forget_stop();
    atomic_flag_clear(&has_run);
    return reported;
}

troupe_status troupe_start(troupe_run **run, const char *config_path, char *const *overrides)
{
    Error err;
    if (!run)
        return report(bad_input(&err, "troupe_start: the place for the run is NULL"), &err);
    *run = NULL;
    if (atomic_flag_test_and_set(&has_run))
        return report(bad_input(&err, "troupe_start: this process has a run; finish that first"),
                      &err);
    troupe_run *handle = NEW(troupe_run, 1);
    handle->session = NEW(Session, 1);
    handle->session->read_settings = json_object();
    Status status = open_session(handle, config_path, overrides, &handle->err);
    if (status)
        return close_session(handle, status);
    *run = handle;
    return TROUPE_OK;
}

static Status close_step(troupe_run *handle, Error *err)
{
    Status status = step_close(handle, err);
    handle->session->was_misused = status == BAD_INPUT;
    return status;
}

static Status take_evaluation(void *context, FILE *answers, Error *err)
{
    troupe_run *handle = context;
    Run *run = handle->run;
    double began = clock_seconds();
    Rollout rollout = {0};
    run->metrics.scope = "eval";
    Status status = read_held_out(run, &run->inputs.eval, &rollout, err);
    if (status == OK) {
        step_open(handle, &rollout);
        handle->session->evaluate(handle, handle->session->context);
        status = close_step(handle, err);
    }
    if (status == OK && answers)
        status = report_samples(answers, run, &rollout, ALL, err);
    rollout_free(&rollout);
    run->metrics.scope = "time";
    metrics_set(&run->metrics, "eval", clock_seconds() - began);
    return status;
}

static Status check_is_early(troupe_run *handle)
{
    return handle->session->has_begun
               ? bad_input(&handle->err, "call it before the first troupe_next")
               : OK;
}

static Status set_evaluation(troupe_run *handle, void (*own)(troupe_run *, void *), void *context)
{
    Session *s = handle->session;
    TRY(check_is_early(handle));
    s->evaluate = own;
    s->context = context;
    s->training->evaluate = own ? take_evaluation : NULL;
    s->training->context = handle;
    return OK;
}

troupe_status troupe_on_evaluation(troupe_run *run, void (*evaluate)(troupe_run *, void *context),
                                   void *context)
{
    return IN_RUN(run, set_evaluation(run, evaluate, context));
}

static Status keep(troupe_run *handle, void *state, size_t size)
{
    Training *t = handle->session->training;
    TRY(check_is_early(handle));
    if (t->kept.size)
        return bad_input(&handle->err, "a run keeps one block; put all the state in one struct");
    if (!state || !size || size > MAX_KEPT_BYTES)
        return bad_input(&handle->err, "the state must have 1 to %d bytes", MAX_KEPT_BYTES);
    t->kept = kept_state_create(state, size);
    return kept_state_read(&t->kept, t->start.checkpoint.text, &handle->err);
}

troupe_status troupe_keep(troupe_run *run, void *state, size_t size)
{
    return IN_RUN(run, keep(run, state, size));
}

static Status check_evaluation(const Session *s, Error *err)
{
    if (!s->evaluate && config_evaluates(&s->config) && !config_is_online(&s->config))
        return bad_input(err, "only the algorithm knows its loss on the held-out rows; call "
                              "troupe_on_evaluation first, or set no data.eval or data.split");
    return OK;
}

static Status next(troupe_run *handle, Error *err)
{
    Session *s = handle->session;
    Training *t = s->training;
    Status learnt = OK;
    if (handle->rollout) {
        t->is_updating = handle->has_changed_models;
        learnt = close_step(handle, err);
    } else {
        TRY(check_evaluation(s, err));
    }
    s->has_begun = s->is_in_next = true;
    Status status = training_next(t, learnt, err);
    s->is_in_next = false;
    if (status == OK && t->is_in_step)
        step_open(handle, &t->rollout);
    return status && s->was_misused ? BAD_INPUT : status;
}

static bool is_in_callback(troupe_run *handle, const char *call)
{
    if (!handle->session->is_in_next && !handle->is_in_loss)
        return false;
    if (!handle->status)
        error_set(&handle->err, "it cannot be called from an evaluation or a loss");
    return settle(handle, BAD_INPUT, call);
}

bool troupe_next(troupe_run *run)
{
    if (!run || is_in_callback(run, __func__))
        return false;
    if (run->session->has_ended || (run->status && !run->rollout))
        return false;
    Error err;
    Status status = next(run, &err);
    if (status)
        run->err = err;
    report(run->status = status, &run->err);
    run->session->has_ended = !run->rollout;
    return run->rollout != NULL;
}

/* A step that has changed no model is left to the resumed run. */
static void stop_early(troupe_run *handle)
{
    request_stop();
    if (!handle->status && !handle->has_changed_models) {
        step_close(handle, &handle->err);
        handle->status = training_drop_step(handle->session->training, &handle->err);
        return;
    }
    troupe_next(handle);
}

troupe_status troupe_finish(troupe_run *run)
{
    if (!run)
        return TROUPE_OK;
    if (is_in_callback(run, __func__))
        return (troupe_status)run->status;
    if (run->rollout)
        stop_early(run);
    if (run->status == OK && run->session->training->steps_timed)
        warn_of_unread_args(run->session);
    return close_session(run, run->status);
}
