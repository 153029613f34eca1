#include "actors/telemetry/wandb/mirror.h"

#include <errno.h>
#include <glob.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "actors/telemetry/run_config.h"
#include "actors/telemetry/system.h"
#include "actors/telemetry/wandb/run_file.h"
#include "actors/telemetry/wandb/table.h"
#include "actors/telemetry/wandb/upload.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"

/* Each table is a whole new file, so they grow rarer as the run grows longer. */
static const double TABLE_SECONDS = 60, TABLE_SHARE_OF_RUNTIME = 0.1;

struct Mirror {
    const WandbSettings *settings;
    Path folder, offline_folder, files, file_path;
    FILE *file;
    Upload *upload;
    Earlier earlier;
    Bookmark bookmark; /* Offline; else the upload has its own. */
    json_int_t saved_counter;
    System *system;
    Tail console;
    Table tables[2];
    json_t *config, *summary;
    json_t *changes; /* To the summary, since its last entry. */
    double began, began_unix, next_reading;
};

static double runtime(const Mirror *m)
{
    return clock_seconds() - m->began;
}

/* Takes `value`. */
static void emit(Mirror *m, EntryKind kind, json_t *value)
{
    if (m->upload || bookmark_admit(&m->bookmark, kind, value))
        run_file_add(m->file, kind, value);
    if (m->upload)
        upload_add(m->upload, kind, value);
    json_decref(value);
}

static void destroy(Mirror *m)
{
    if (m->file)
        fclose(m->file);
    upload_destroy(m->upload);
    system_close(m->system);
    tail_close(&m->console);
    for (size_t i = 0; i < LENGTH(m->tables); i++)
        table_close(&m->tables[i]);
    json_decref(m->config);
    json_decref(m->summary);
    json_decref(m->changes);
    free(m);
}

/* Named as W&B's own client names it, since `wandb sync` goes by the name. */
static Path folder_for(const Mirror *m, const char *run_folder, WandbMode mode, time_t time)
{
    const WandbSettings *s = m->settings;
    char date[32];
    strftime(date, sizeof date, "%Y%m%d_%H%M%S", localtime_r(&time, &(struct tm){0}));
    char *name = string_format("wandb/%srun-%s-%s", mode == WANDB_OFFLINE ? "offline-" : "", date,
                               json_member_string(s->run, "name"));
    Path folder = path_join(s->directory ? s->directory : run_folder, name);
    free(name);
    return folder;
}

static Status create_file(Mirror *m, const char *run_folder, Error *err)
{
    char *name = string_format("run-%s.wandb", json_member_string(m->settings->run, "name"));
    time_t date = (time_t)m->began_unix;
    do { /* A run may start again within the second. */
        m->folder = folder_for(m, run_folder, m->settings->mode, date);
        m->offline_folder = folder_for(m, run_folder, WANDB_OFFLINE, date++);
    } while (is_folder(m->folder.text) || is_folder(m->offline_folder.text));
    m->files = path_join(m->folder.text, "files");
    m->file_path = path_join(m->folder.text, name);
    free(name);
    TRY(folder_create(m->files.text, err));
    m->file = fopen(m->file_path.text, "wxe");
    return m->file ? OK : failure(err, "cannot write %s: %s", m->file_path.text, strerror(errno));
}

static Status begin(Mirror *m, WandbSettings *s, const char *run_folder, int64_t parameters,
                    Error *err)
{
    bool is_new;
    TRY(wandb_settle_id(s, run_folder, &is_new, err));
    TRY(read_run_config(run_folder, &m->config, err));
    json_object_update_new(m->config, json_pack("{sIsO?ss}", "parameters", (json_int_t)parameters,
                                                "git_commit", json_object_get(s->run, "commit"),
                                                "troupe_version", TROUPE_VERSION));
    TRY(create_file(m, run_folder, err));
    m->bookmark = bookmark_open(run_folder, s->run, m->earlier.last_step);
    m->saved_counter = m->bookmark.counter;
    run_file_begin(m->file, s->run, m->config, m->began_unix,
                   m->bookmark.was_found || (!is_new && s->resume != WANDB_NEVER));
    if (s->mode == WANDB_ONLINE)
        TRY(upload_start(&m->upload, s, m->config, m->files.text, &m->bookmark, err));
    m->system = system_open(run_folder);
    if (s->console)
        m->console = tail_open(run_folder, "logs/scheduler.log");
    if (m->console.file)
        fseeko(m->console.file, m->earlier.log_bytes, SEEK_SET);
    m->tables[0] = table_open(run_folder, "samples");
    m->tables[1] = table_open(run_folder, "eval_samples");
    return OK;
}

Status mirror_open(Mirror **out, WandbSettings *settings, const char *run_folder,
                   int64_t parameters, Earlier earlier, Error *err)
{
    Mirror *m = NEW(Mirror, 1);
    m->earlier = earlier;
    m->settings = settings;
    m->summary = json_object();
    m->changes = json_object();
    m->began = clock_seconds();
    m->began_unix = unix_seconds();
    Status status = begin(m, settings, run_folder, parameters, err);
    if (status)
        destroy(m);
    else
        *out = m;
    return status;
}

/* Saves the tables that have news and are due, and names them in `row`. */
static void add_tables(Mirror *m, json_t *row, double step, bool last)
{
    for (Table *table = m->tables; table < m->tables + LENGTH(m->tables); table++) {
        table_read(table);
        if (!table->changed || (!last && runtime(m) < table->next_due))
            continue;
        table->next_due = runtime(m) + fmax(TABLE_SECONDS, TABLE_SHARE_OF_RUNTIME * runtime(m));
        json_t *value;
        Error err;
        if (table_save(table, m->files.text, (int64_t)step, &value, &err)) {
            log_warning("W&B misses a table: %s", err.message);
            continue;
        }
        emit(m, ENTRY_FILE, json_incref(json_object_get(value, "path")));
        json_object_set_new(row, table->name, value);
    }
}

static void summarize(Mirror *m, json_t *row)
{
    json_t *newer = json_object(), *value;
    const char *key;
    json_object_foreach(row, key, value)
    {
        const char *best = best_of(key);
        json_object_set_new(newer, key,
                            best ? json_pack("{sOsO}", best, value, "last", value)
                                 : json_incref(value));
    }
    summary_update(m->summary, newer);
    json_object_foreach(newer, key, value)
    {
        json_object_set(m->changes, key, json_object_get(m->summary, key));
    }
    json_decref(newer);
}

void mirror_add_row(Mirror *m, json_t *metrics)
{
    const char *key;
    json_t *value;
    json_object_foreach(metrics, key, value)
    {
        if (!json_object_get(m->summary, key) && !string_is(key, "step"))
            emit(m, ENTRY_METRIC, json_pack("{ssss*}", "name", key, "best", best_of(key)));
    }
    double step = member_number(metrics, "step"), now = runtime(m);
    json_t *row = json_pack("{sIsfsf}", "_step", (json_int_t)step, "_runtime", now, "_timestamp",
                            m->began_unix + now);
    json_object_update(row, metrics);
    bool is_new = step > (double)m->earlier.last_step;
    if (is_new)
        add_tables(m, row, step, false);
    summarize(m, row);
    emit(m, is_new ? ENTRY_HISTORY : ENTRY_EARLIER, row);
}

static void add_console_line(Mirror *m, const Text *line)
{
    bool is_error = starts_with(line->data, "warning: ") || starts_with(line->data, "error: ");
    emit(m, ENTRY_CONSOLE,
         json_pack("{sfsosb}", "time", unix_seconds(), "line", json_from_text(line), "is_error",
                   is_error));
}

void mirror_poll(Mirror *m)
{
    if (json_object_size(m->changes)) {
        emit(m, ENTRY_SUMMARY, m->changes);
        m->changes = json_object();
    }
    while (tail_next(&m->console))
        add_console_line(m, &m->console.line);
    double now = runtime(m);
    if (now >= m->next_reading) {
        emit(m, ENTRY_SYSTEM,
             json_pack("{sfsfso}", "time", m->began_unix + now, "runtime", now, "readings",
                       system_read(m->system)));
        m->next_reading = now + m->settings->interval;
    }
    if (fflush(m->file) == 0 && !ferror(m->file) && m->bookmark.counter != m->saved_counter) {
        bookmark_save(&m->bookmark);
        m->saved_counter = m->bookmark.counter;
    }
}

/* The program prints the error only after this, so the log does not hold it yet. */
static void add_error(Mirror *m, const Error *cause)
{
    char *message = string_format("error: %s", cause->message), *rest;
    for (char *line = strtok_r(message, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        add_console_line(m, &(Text){line, strlen(line)});
    free(message);
}

/* `wandb sync` appends a whole file to what W&B has. So that no row arrives twice, the run becomes
 * an offline one that holds only the rest. */
static bool keep_rest(Mirror *m)
{
    Path rest = path_join(m->folder.text, "rest.partial");
    FILE *file = fopen(rest.text, "we");
    if (!file)
        return false;
    run_file_begin(file, m->settings->run, m->config, m->began_unix, true);
    bool whole = upload_write_rest(m->upload, file, &m->bookmark) && !ferror(file);
    if (fclose(file) != 0 || !whole || rename(rest.text, m->file_path.text) != 0 ||
        rename(m->folder.text, m->offline_folder.text) != 0)
        return false;
    bookmark_save(&m->bookmark);
    return true;
}

/* `wandb sync` then leaves them alone. W&B has the rows of the run's earlier starts as well. */
static void mark_synced(const Mirror *m)
{
    glob_t found = {0};
    const char *name = strrchr(m->file_path.text, '/');
    Text pattern = {0};
    for (const char *at = m->folder.text; at < strrchr(m->folder.text, '/'); at++)
        text_appendf(&pattern, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
    text_appendf(&pattern, "/*run-*/*.wandb");
    glob(pattern.data, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i];
        char *marker = string_format("%s.synced", path);
        if (m->bookmark.was_found ? ends_with(path, name) : string_is(path, m->file_path.text))
            file_write(marker, "", 0, &(Error){0});
        free(marker);
    }
    globfree(&found);
    text_free(&pattern);
}

void mirror_close(Mirror *m, Status status, const Error *cause)
{
    add_tables(m, m->changes, member_number(m->summary, "step"), true);
    mirror_poll(m);
    if (status && m->settings->console)
        add_error(m, cause);
    emit(m, ENTRY_EXIT, json_pack("{sisf}", "status", (int)status, "runtime", runtime(m)));
    bool written = fflush(m->file) == 0 && !ferror(m->file);
    if (m->upload && upload_finish(m->upload)) {
        mark_synced(m);
    } else if (m->upload ? !keep_rest(m) : !written) {
        log_warning("%s could not be written in full", m->file_path.text);
    } else if (m->upload) {
        log_warning("W&B did not get the whole run; to upload the rest: wandb sync %s",
                    m->offline_folder.text);
    } else {
        log_info("to upload the run to W&B: wandb sync %s", m->folder.text);
    }
    destroy(m);
}
