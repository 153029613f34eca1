/* The calls that write to the run folder. */
#include <stdlib.h>
#include <string.h>

#include "actors/library/session.h"
#include "actors/scheduler/saving.h"

enum { MAX_NAME = 100 };

static Status check_name(const char *name, const char *signs, Error *err)
{
    static const char PLAIN[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    bool is_sound = name && name[0] && strchr(PLAIN, name[0]) && strlen(name) <= MAX_NAME;
    for (const char *c = name; is_sound && *c; c++)
        is_sound = strchr(PLAIN, *c) || strchr(signs, *c);
    if (!is_sound)
        return bad_input(err,
                         "a name has 1 to %d letters, digits and _, and after the first also any "
                         "of \"%s\"; not \"%.*s\"",
                         MAX_NAME, signs, MAX_NAME, name ? name : "");
    return OK;
}

static Status log_value(Run *run, const char *name, double value, Error *err)
{
    TRY(check_name(name, "-./@", err));
    metrics_set(&run->metrics, name, value);
    return OK;
}

troupe_status troupe_log(troupe_run *run, const char *name, double value)
{
    return IN_STEP(run, log_value(run->run, name, value, &run->err));
}

static Status save(Run *run, const char *name, Error *err)
{
    TRY(check_name(name, "-", err));
    return save_named(run, name, err);
}

troupe_status troupe_save(troupe_run *run, const char *name)
{
    return IN_STEP(run, save(run->run, name, &run->err));
}

static Status ask_for_checkpoint(troupe_run *handle)
{
    if (!handle->run->config->checkpoint.keep)
        return bad_input(&handle->err, "checkpoint.keep is 0, so no checkpoint would stay");
    handle->session->training->checkpointer.is_asked_for = true;
    return OK;
}

troupe_status troupe_checkpoint(troupe_run *run)
{
    return IN_STEP(run, ask_for_checkpoint(run));
}
