#include "actors/telemetry/wandb/upload.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "actors/telemetry/tail.h"
#include "actors/telemetry/wandb/api.h"
#include "actors/telemetry/wandb/remote.h"
#include "actors/telemetry/wandb/run_file.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/signals.h"
#include "base/thread.h"

enum { REQUEST_BYTES = 1 << 20, LAST_FILE_ATTEMPTS = 3 };
static const double FIRST_WAIT = 2, LONGEST_WAIT = 60, JITTER = 0.25, QUIET_SECONDS = 3;

struct Upload {
    const WandbSettings *settings;
    json_t *config;
    const char *files;
    FILE *outbox; /* The entries, a line each. */
    Thread thread;
    atomic_int progress; /* Counts what W&B has taken. */

    /* The thread's own. */
    Tail unread;
    long confirmed;    /* Entries whose lines W&B is known to have. */
    Bookmark bookmark; /* After those. */
    Api api;
    Remote remote;
    int failures, last_file_failures;
    bool created, complete, lost_file;
};

static Status find_run(Upload *u, Error *err)
{
    json_t *found;
    TRY(api_find_run(&u->api, &found, err));
    const char *id = json_member_string(u->api.run, "name");
    Status status = OK;
    /* A run without telemetry was only made ready, as by a sweep, and has not started. */
    bool has_started = json_object_get(json_object_get(found, "wandbConfig"), "t");
    if (has_started && u->settings->resume == WANDB_NEVER && !u->bookmark.was_found)
        status = failure(err, "the run %s exists, and resume is never", id);
    else if (!has_started && u->settings->resume == WANDB_MUST)
        status = failure(err, "there is no run %s, and resume is must", id);
    else
        u->remote = remote_create(u->config, found, &u->bookmark);
    json_decref(found);
    return status;
}

/* True if more entries are waiting than one request takes. */
static bool read_entries(Upload *u)
{
    while (u->remote.unsent_bytes < REQUEST_BYTES) {
        json_t *entry = tail_next_object(&u->unread);
        if (!entry)
            return false;
        remote_add(&u->remote, (EntryKind)member_number(entry, "kind"),
                   json_object_get(entry, "value"));
        json_decref(entry);
    }
    return true;
}

static Status send_config(Upload *u, Error *err)
{
    /* Only the first time, so as not to undo what the user has since edited in W&B. */
    TRY(api_upsert(&u->api, u->created ? NULL : u->settings->run, u->remote.config, err));
    u->remote.config_changed = false;
    if (!u->created) {
        char *page = api_run_page(&u->api);
        log_info("W&B: %s", page);
        free(page);
    }
    u->created = true;
    return OK;
}

/* Takes `request`. */
static Status stream(Upload *u, json_t *request, Error *err)
{
    bool stopped = false;
    Status status = json_object_size(request) ? api_stream(&u->api, request, &stopped, err) : OK;
    u->progress += status == OK && json_object_size(request);
    json_decref(request);
    if (stopped && !u->thread.closing && !stop_requested()) {
        log_info("the run was stopped from W&B");
        request_stop();
    }
    return status;
}

/* Files go to another host, whose faults must not hold back the rows or the exit status. */
static void put_files(Upload *u)
{
    Remote *r = &u->remote;
    while (json_array_size(r->files)) {
        json_t *name = json_array_get(r->files, 0);
        Error err;
        if (api_put_file(&u->api, u->files, json_string_value(name), &err) == OK) {
            json_array_append(r->uploaded, name);
            u->progress++;
        } else if (u->api.may_pass && (!r->exit || ++u->last_file_failures < LAST_FILE_ATTEMPTS)) {
            return;
        } else {
            log_warning("W&B misses %s: %s", json_string_value(name), err.message);
            u->lost_file = true;
        }
        json_array_remove(r->files, 0);
    }
}

/* May be repeated after a failure at any point. */
static Status send_news(Upload *u, Error *err)
{
    Remote *r = &u->remote;
    if (!r->config)
        TRY(find_run(u, err));
    for (bool more = true; more; remote_sent(r)) {
        more = read_entries(u);
        if (r->config_changed)
            TRY(send_config(u, err));
        TRY(stream(u, remote_request(r), err));
        u->confirmed = u->unread.number;
        u->bookmark = r->bookmark;
        bookmark_save(&u->bookmark);
    }
    put_files(u);
    if (!r->exit || json_array_size(r->files))
        return OK;
    json_t *request = remote_request(r);
    json_object_update_new(request, json_pack("{sbsO}", "complete", true, "exitcode",
                                              json_object_get(r->exit, "status")));
    TRY(stream(u, request, err));
    u->complete = true;
    return OK;
}

static double next_wait(const Upload *u)
{
    double first = fmin(FIRST_WAIT, u->settings->interval);
    if (!u->failures)
        return u->thread.closing ? first : u->settings->interval;
    if (http_retry_after(u->api.http) >= 0)
        return fmax(http_retry_after(u->api.http), first);
    double wait = u->thread.closing ? first : fmin(ldexp(first, u->failures - 1), LONGEST_WAIT);
    return wait * (1 + JITTER * random_uniform((uint64_t)getpid(), (uint64_t)u->failures));
}

static void *work(void *context)
{
    Upload *u = context;
    while (!u->api.cancel) {
        Error err;
        Status status = send_news(u, &err);
        if (status && !u->api.may_pass) {
            log_warning("going on without W&B: %s", err.message);
            break;
        }
        if (status && !u->failures)
            log_warning("W&B will get its rows later: %s", err.message);
        if (status == OK && u->failures)
            log_info("W&B has caught up");
        u->failures = status ? u->failures + 1 : 0;
        if (u->complete)
            break;
        thread_rest(&u->thread, next_wait(u));
    }
    return NULL;
}

void upload_destroy(Upload *u)
{
    if (!u)
        return;
    if (u->outbox)
        fclose(u->outbox);
    tail_close(&u->unread);
    http_close(u->api.http);
    json_decref(u->api.run);
    remote_destroy(&u->remote);
    free(u);
}

static Status open_outbox(Upload *u, Error *err)
{
    Path path = path_join(u->files, "outbox");
    u->outbox = fopen(path.text, "we");
    u->unread = tail_open(u->files, "outbox");
    if (!u->outbox || !u->unread.file)
        return failure(err, "cannot write %s: %s", path.text, strerror(errno));
    unlink(path.text);
    return OK;
}

Status upload_start(Upload **out, const WandbSettings *settings, json_t *config, const char *files,
                    const Bookmark *bookmark, Error *err)
{
    Upload *u = NEW(Upload, 1);
    u->settings = u->api.settings = settings;
    u->config = config;
    u->files = files;
    u->bookmark = *bookmark;
    u->api.http = http_open();
    u->api.run = json_pack("{sOsOsO*}", "name", json_object_get(settings->run, "name"), "project",
                           json_object_get(settings->run, "project"), "entity",
                           json_object_get(settings->run, "entity"));
    Status status = open_outbox(u, err);
    if (status == OK)
        status = thread_start(&u->thread, work, u, err);
    if (status)
        upload_destroy(u);
    else
        *out = u;
    return status;
}

void upload_add(Upload *u, EntryKind kind, json_t *value)
{
    char *dump = dump_compact(value);
    fprintf(u->outbox, "{\"kind\":%d,\"value\":%s}\n", kind, dump);
    fflush(u->outbox);
    free(dump);
}

bool upload_finish(Upload *u)
{
    double patience = u->settings->finish_timeout;
    thread_close(&u->thread);
    if (patience > QUIET_SECONDS && !thread_join(&u->thread, QUIET_SECONDS))
        log_info("waiting for W&B, for up to %g s (logging.wandb.finish_timeout)", patience);
    for (int seen = u->progress; !thread_join(&u->thread, patience) && u->progress != seen;)
        seen = u->progress;
    u->api.cancel = true;
    thread_close(&u->thread);
    thread_join(&u->thread, INFINITY);
    return u->complete && !u->lost_file;
}

bool upload_write_rest(Upload *u, FILE *run_file, Bookmark *end)
{
    *end = u->bookmark;
    rewind(u->unread.file);
    u->unread.number = 0;
    for (json_t *entry; (entry = tail_next_object(&u->unread)); json_decref(entry)) {
        EntryKind kind = (EntryKind)member_number(entry, "kind");
        bool is_line = kind == ENTRY_HISTORY || kind == ENTRY_EARLIER || kind == ENTRY_SYSTEM ||
                       kind == ENTRY_CONSOLE;
        json_t *value = json_object_get(entry, "value");
        if (!is_line || (u->unread.number > u->confirmed && bookmark_admit(end, kind, value)))
            run_file_add(run_file, kind, value);
    }
    return !ferror(u->outbox);
}
