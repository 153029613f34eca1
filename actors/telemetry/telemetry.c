#include "actors/telemetry/telemetry.h"

#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "actors/telemetry/page/page.h"
#include "actors/telemetry/tail.h"
#include "actors/telemetry/tensorboard.h"
#include "actors/telemetry/wandb/mirror.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"

static const double POLL_SECONDS = 0.1;

struct Telemetry {
    char *folder;
    bool wants_tensorboard, started;
    WandbSettings wandb;
    Thread thread;
    Tail metrics;
    int64_t standing;    /* The last step whose row is from an earlier start. */
    struct stat old_log; /* As it was before this one. */
    FILE *tensorboard;
    int64_t charted; /* The last step that stands in its earlier files. */
    Mirror *mirror;
};

static struct stat look_at_log(const Telemetry *t)
{
    struct stat info;
    return stat(path_join(t->folder, "logs/scheduler.log").text, &info) == 0 ? info
                                                                             : (struct stat){0};
}

Status telemetry_create(Telemetry **out, const Config *config, Error *err)
{
    Telemetry *t = *out = NEW(Telemetry, 1);
    t->folder = string_copy(config->output);
    t->wants_tensorboard = config->logging.tensorboard;
    t->standing = -1;
    t->old_log = look_at_log(t);
    return wandb_settings_read(&t->wandb, &config->logging.wandb, err);
}

Status telemetry_check(const Config *config, Error *err)
{
    WandbSettings settings;
    Status status = wandb_settings_read(&settings, &config->logging.wandb, err);
    wandb_settings_free(&settings);
    return status;
}

void telemetry_resume(Telemetry *t, int64_t step)
{
    t->standing = step;
}

Status telemetry_stamp(const char *run_folder, const char *checkpoint, Error *err)
{
    return wandb_stamp_id(run_folder, checkpoint, err);
}

void telemetry_inherit(const char *run_folder, const char *checkpoint, bool is_fork)
{
    Error err;
    if (wandb_inherit_id(run_folder, checkpoint, is_fork, &err))
        log_warning("the checkpoint's W&B id is lost: %s", err.message);
}

static void close_tensorboard(Telemetry *t, const Error *cause)
{
    if (cause)
        log_warning("%s; going on without TensorBoard", cause->message);
    if (t->tensorboard)
        fclose(t->tensorboard);
    t->tensorboard = NULL;
}

static void copy_news(Telemetry *t)
{
    Error err;
    for (json_t *row; (row = tail_next_object(&t->metrics)); json_decref(row)) {
        if (t->tensorboard && json_integer_value(json_object_get(row, "step")) > t->charted &&
            tensorboard_add(t->tensorboard, row, &err))
            close_tensorboard(t, &err);
        if (t->mirror)
            mirror_add_row(t->mirror, row);
    }
    if (t->mirror)
        mirror_poll(t->mirror);
}

static void *follow(void *context)
{
    Telemetry *t = context;
    while (!t->thread.closing) {
        copy_news(t);
        thread_rest(&t->thread, POLL_SECONDS);
    }
    return NULL;
}

void telemetry_start(Telemetry *t, int64_t parameters)
{
    Error err;
    t->started = true;
    t->charted = t->standing;
    /* resume=never may have moved that log away. */
    Earlier earlier = {t->standing,
                       look_at_log(t).st_ino == t->old_log.st_ino ? t->old_log.st_size : 0};
    if (t->wants_tensorboard &&
        tensorboard_open(&t->tensorboard, path_join(t->folder, "tensorboard").text, &t->charted,
                         &err))
        close_tensorboard(t, &err);
    if (t->wandb.mode != WANDB_DISABLED &&
        mirror_open(&t->mirror, &t->wandb, t->folder, parameters, earlier, &err))
        log_warning("%s; going on without W&B", err.message);
    if (!t->tensorboard && !t->mirror)
        return;
    t->metrics = tail_open(t->folder, "metrics.jsonl");
    if (thread_start(&t->thread, follow, t, &err))
        log_warning("%s; W&B and TensorBoard get the metrics when the run ends", err.message);
}

void telemetry_finish(Telemetry *t, Status status, const Error *cause)
{
    if (!t)
        return;
    thread_close(&t->thread);
    thread_join(&t->thread, INFINITY);
    Error err;
    if (t->started && page_write(path_join(t->folder, "report.html").text, &t->folder, 1, &err))
        log_warning("no report.html: %s", err.message);
    copy_news(t);
    close_tensorboard(t, NULL);
    if (t->mirror)
        mirror_close(t->mirror, status, cause);
    tail_close(&t->metrics);
    wandb_settings_free(&t->wandb);
    free(t->folder);
    free(t);
}
