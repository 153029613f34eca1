#include "actors/telemetry/wandb/remote.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/memory.h"

static const struct {
    const char *name, *count;
} FILES[N_LINE_FILES] = {{"wandb-history.jsonl", "historyLineCount"},
                         {"wandb-events.jsonl", "eventsLineCount"},
                         {"output.log", "logLineCount"}};

/* In a metric's definition: what the summary keeps. */
enum { KEEP_MIN = 1, KEEP_MAX = 2, KEEP_LAST = 5 };

static void go_past(Remote *r, const json_t *row)
{
    json_int_t counter = (json_int_t)member_number(row, "_step") + 1;
    if (json_is_number(json_object_get(row, "_step")) && counter >= r->bookmark.counter) {
        r->bookmark.counter = counter;
        if (json_is_number(json_object_get(row, "step")))
            r->bookmark.step = (json_int_t)member_number(row, "step");
    }
    r->earlier_runtime = fmax(r->earlier_runtime, member_number(row, "_runtime"));
}

Remote remote_create(json_t *config, const json_t *found, const Bookmark *kept)
{
    Remote r = {.config = json_object(),
                .metrics = json_pack("[{ss}]", "1", "step"),
                .summary = json_object(),
                .config_changed = true,
                .bookmark = {kept->path, kept->run, .step = -1},
                .files = json_array(),
                .uploaded = json_array()};
    json_object_update(r.config, json_object_get(found, "config"));
    const char *key;
    json_t *value;
    json_object_foreach(config, key, value)
    {
        json_object_set_new(r.config, key, json_pack("{sO}", "value", value));
    }
    /* W&B's own client resumes only a run that has "t", its telemetry. 13 is the platform. */
    json_object_set_new(r.config, "_wandb",
                        json_pack("{s{s{ss}so}}", "value", "t", "13", "linux", "m", r.metrics));

    json_object_update(r.summary, json_object_get(found, "summaryMetrics"));
    go_past(&r, r.summary);
    const json_t *tail = json_object_get(found, "historyTail");
    for (size_t i = 0; i < json_array_size(tail); i++)
        go_past(&r, json_array_get(tail, i));
    /* W&B knows best what it got, but not that its last rows have since been dropped. */
    if (kept->was_found && kept->counter == r.bookmark.counter)
        r.bookmark.step = kept->step;
    for (LineFile file = 0; file < N_LINE_FILES; file++) {
        r.lines[file] = json_array();
        r.offsets[file] = json_integer_value(json_object_get(found, FILES[file].count));
    }
    return r;
}

void remote_destroy(Remote *r)
{
    json_t *owned[] = {r->config, r->summary, r->files, r->uploaded, r->exit};
    for (size_t i = 0; i < LENGTH(owned); i++)
        json_decref(owned[i]);
    for (LineFile file = 0; file < N_LINE_FILES; file++)
        json_decref(r->lines[file]);
    *r = (Remote){0};
}

/* Takes `line`. */
static void add_line(Remote *r, LineFile file, char *line)
{
    json_array_append_new(r->lines[file], json_string(line));
    r->unsent_bytes += strlen(line);
    free(line);
}

/* Keys are the field numbers of W&B's record: 1 the name, 5 the x axis's place in the list, from 1.
 */
static void add_metric(Remote *r, const json_t *value)
{
    const char *best = json_member_string(value, "best");
    json_t *kept =
        best ? json_pack("[ii]", string_is(best, "min") ? KEEP_MIN : KEEP_MAX, KEEP_LAST) : NULL;
    json_array_append_new(
        r->metrics,
        json_pack("{sOsis[i]so*}", "1", json_object_get(value, "name"), "5", 1, "6", 3, "7", kept));
    r->config_changed = true;
}

static void add_history(Remote *r, EntryKind kind, json_t *row)
{
    if (!bookmark_admit(&r->bookmark, kind, row))
        return;
    json_t *counters = json_pack("{sOsf}", "_step", json_object_get(row, "_step"), "_runtime",
                                 r->earlier_runtime + member_number(row, "_runtime"));
    json_object_update(row, counters);
    json_object_update_new(r->summary, counters);
    add_line(r, LINES_HISTORY, dump_compact(row));
}

static void add_summary(Remote *r, json_t *values)
{
    json_object_del(values, "_step"); /* add_history has set these two. */
    json_object_del(values, "_runtime");
    summary_update(r->summary, values);
    r->summary_changed = true;
}

static void add_readings(Remote *r, const json_t *value)
{
    json_t *row = json_pack("{sbsfsf}", "_wandb", true, "_timestamp", member_number(value, "time"),
                            "_runtime", r->earlier_runtime + member_number(value, "runtime")),
           *reading;
    const char *name;
    json_object_foreach(json_object_get(value, "readings"), name, reading)
    {
        char *key = string_format("system.%s", name);
        json_object_set(row, key, reading);
        free(key);
    }
    add_line(r, LINES_SYSTEM, dump_compact(row));
    json_decref(row);
}

static void add_console(Remote *r, const json_t *value)
{
    double time = member_number(value, "time");
    char date[32];
    strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%S",
             gmtime_r(&(time_t){(time_t)time}, &(struct tm){0}));
    add_line(r, LINES_CONSOLE,
             string_format("%s%s.%06d %s",
                           json_is_true(json_object_get(value, "is_error")) ? "ERROR " : "", date,
                           (int)(fmod(time, 1) * 1e6), json_member_string(value, "line")));
}

static void add_exit(Remote *r, json_t *value)
{
    r->exit = json_incref(value);
    json_int_t runtime = (json_int_t)(r->earlier_runtime + member_number(value, "runtime"));
    json_object_set_new(r->summary, "_wandb", json_pack("{sI}", "runtime", runtime));
    r->summary_changed = true;
}

void remote_add(Remote *r, EntryKind kind, json_t *value)
{
    switch (kind) {
    case ENTRY_METRIC: add_metric(r, value); break;
    case ENTRY_EARLIER:
    case ENTRY_HISTORY: add_history(r, kind, value); break;
    case ENTRY_SUMMARY: add_summary(r, value); break;
    case ENTRY_SYSTEM: add_readings(r, value); break;
    case ENTRY_CONSOLE: add_console(r, value); break;
    case ENTRY_FILE: json_array_append(r->files, value); break;
    case ENTRY_EXIT: add_exit(r, value); break;
    }
}

json_t *remote_request(const Remote *r)
{
    json_t *files = json_object(), *request = json_object();
    for (LineFile file = 0; file < N_LINE_FILES; file++)
        if (json_array_size(r->lines[file]))
            json_object_set_new(
                files, FILES[file].name,
                json_pack("{sIsO}", "offset", r->offsets[file], "content", r->lines[file]));
    if (r->summary_changed) {
        char *summary = dump_compact(r->summary);
        json_object_set_new(files, "wandb-summary.json",
                            json_pack("{sis[s]}", "offset", 0, "content", summary));
        free(summary);
    }
    if (json_object_size(files))
        json_object_set(request, "files", files);
    if (json_array_size(r->uploaded))
        json_object_set(request, "uploaded", r->uploaded);
    json_decref(files);
    return request;
}

void remote_sent(Remote *r)
{
    for (LineFile file = 0; file < N_LINE_FILES; file++) {
        r->offsets[file] += (json_int_t)json_array_size(r->lines[file]);
        json_array_clear(r->lines[file]);
    }
    json_array_clear(r->uploaded);
    r->summary_changed = false;
    r->unsent_bytes = 0;
}
