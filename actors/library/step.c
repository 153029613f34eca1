/* A step's beginning and end, and the failure that sticks until then. */
#include "actors/algorithms/reply_metrics.h"
#include "actors/library/built_in.h"
#include "actors/library/handles.h"

static _Thread_local Error last_error;

const char *troupe_error(void)
{
    return last_error.message;
}

troupe_status report(Status status, const Error *err)
{
    if (status)
        last_error = *err;
    return (troupe_status)status;
}

troupe_status settle(troupe_run *handle, Status status, const char *call)
{
    if (handle->status) /* From within a callback. */
        return report(handle->status, &handle->err);
    if (status == BAD_INPUT && handle->session)
        error_prefix(&handle->err, "%s", call);
    return report(handle->status = status, &handle->err);
}

troupe_status refuse(const troupe_run *handle, const char *call)
{
    if (handle)
        return report(handle->status, &handle->err);
    error_set(&last_error, "%s: the run or batch is NULL", call);
    return TROUPE_BAD_INPUT;
}

bool admit(troupe_run *handle, const char *call)
{
    if (!handle || handle->status)
        refuse(handle, call);
    else if (!handle->rollout)
        settle(handle, bad_input(&handle->err, "no step is in progress; call troupe_next"), call);
    return handle && !handle->status;
}

troupe_status troupe_fail(troupe_run *run, const char *message)
{
    return IN_RUN(run, failure(&run->err, "%s", message ? message : "failed"));
}

int64_t troupe_step(const troupe_run *run)
{
    return run ? run->run->step : 0;
}

bool troupe_is_evaluating(const troupe_run *run)
{
    return run && run->rollout && run->rollout->evaluating;
}

void step_open(troupe_run *handle, Rollout *rollout)
{
    handle->rollout = rollout;
    handle->n_keys = 0;
    handle->has_changed_models = false;
    for (Role role = 0; role < N_ROLES; role++)
        handle->gradients[role] = GRADIENT_NONE;
}

/* The first that was sampled; in a run without a generator, the first. */
static troupe_batch *main_batch(const troupe_run *handle)
{
    troupe_batch *batch = handle->batches;
    while (batch && config_is_online(handle->run->config) && !batch->is_sampled)
        batch = batch->next;
    return batch;
}

/* What the algorithm has logged under the same names stands. */
static void summarize(Run *run, troupe_batch *batch)
{
    Batch *samples = &batch->rollout.batch;
    bool scored = false, anchored = true;
    for (int i = 0; i < samples->n; i++) {
        samples->samples[i].score = batch->entries[i]->view.score;
        scored |= sample_is_scored(&samples->samples[i]);
        anchored &= samples->samples[i].columns[REFERENCE_LOGPROB].n > 0;
    }
    Metrics summary = {json_object(), run->metrics.scope};
    record_replies(&summary, samples, scored, anchored);
    json_object_update_missing(run->metrics.row, summary.row);
    metrics_release(&summary);
}

static Status check_gradients_are_spent(const troupe_run *handle, Error *err)
{
    for (Role role = 0; role < N_ROLES; role++)
        if (handle->gradients[role] == GRADIENT_ADDED)
            return bad_input(err,
                             "the step ended with a gradient of the %s that no update has used; "
                             "call troupe_update",
                             role_name(role));
    return OK;
}

Status step_close(troupe_run *handle, Error *err)
{
    Status status = handle->status;
    if (status)
        *err = handle->err;
    else
        status = check_gradients_are_spent(handle, err);
    troupe_batch *shown = status ? NULL : main_batch(handle);
    if (shown && shown->is_sampled)
        summarize(handle->run, shown);
    if (shown) {
        handle->rollout->batch = shown->rollout.batch;
        shown->rollout.batch = (Batch){0};
    }
    for (troupe_batch *batch; (batch = handle->batches);) {
        handle->batches = batch->next;
        batch_destroy(batch);
    }
    handle->rollout = NULL;
    handle->status = OK;
    return status;
}

Status collect_nothing(Run *run UNUSED, Rollout *rollout UNUSED, Error *err UNUSED)
{
    return OK;
}

Status take_public_step(Run *run, Rollout *rollout, void (*step)(troupe_run *), Error *err)
{
    troupe_run handle = {run};
    step_open(&handle, rollout);
    step(&handle);
    return step_close(&handle, err);
}
