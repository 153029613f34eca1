#include "actors/telemetry/page/record.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "actors/telemetry/run_config.h"
#include "actors/telemetry/tail.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"

void series_push(Series *series, Point point)
{
    RESERVE(series->at, series->capacity, series->n + 1);
    series->at[series->n++] = point;
}

static double step_of(const json_t *row)
{
    return json_number_value(json_object_get(row, "step"));
}

static void add_metrics(Record *r, json_t *row)
{
    const char *key;
    json_t *value;
    r->last_step = step_of(row);
    json_object_foreach(row, key, value)
    {
        if (!json_is_number(value) || string_is(key, "step"))
            continue;
        if (!json_object_get(r->names, key)) {
            size_t n = json_object_size(r->names);
            RESERVE(r->series, r->capacity, n + 1);
            r->series[n] = (Series){0};
            json_object_set_new(r->names, key, json_integer((json_int_t)n));
        }
        series_push(&r->series[json_integer_value(json_object_get(r->names, key))],
                    (Point){r->last_step, json_number_value(value)});
    }
}

static void add_sample(Record *r, json_t *sample)
{
    bool is_early =
        !json_array_size(r->early) || step_of(json_array_get(r->early, 0)) == step_of(sample);
    json_t *group = is_early ? r->early : r->late;
    if (step_of(json_array_get(group, 0)) != step_of(sample))
        json_array_clear(group);
    if (json_array_size(group) < SHOWN_SAMPLES)
        json_array_append(group, sample);
}

/* Tells without parsing, since a file of every sample can be very large. */
static bool is_surplus(const Text *line, long *step, int *seen)
{
    static const char start[] = "{\"step\":";
    long own = line->length && starts_with(line->data, start)
                   ? strtol(line->data + strlen(start), NULL, 10)
                   : -1;
    *seen = own >= 0 && own == *step ? *seen + 1 : 1;
    *step = own;
    return *seen > SHOWN_SAMPLES;
}

/* A last line that is not whole is one that a live or killed run was writing. */
static Status read_rows(Record *r, const char *name, void (*add)(Record *, json_t *), Error *err)
{
    Tail tail = tail_open(r->folder, name);
    if (!tail.file && errno != ENOENT)
        return bad_input(err, "%s: %s", path_join(r->folder, name).text, strerror(errno));
    Status status = OK;
    long step = -1;
    int seen = 0;
    for (bool whole = true; whole && status == OK;) {
        whole = tail_next(&tail);
        if (is_surplus(&tail.line, &step, &seen))
            continue;
        json_error_t problem;
        json_t *row = json_loadb(tail.line.data, tail.line.length, JSON_ALLOW_NUL, &problem);
        if (json_is_number(json_object_get(row, "step")))
            add(r, row);
        else if (whole && strspn(tail.line.data, " \t\r") < tail.line.length)
            status = bad_input(err, "%s:%ld: %s; mend or remove that line",
                               path_join(r->folder, name).text, tail.number,
                               row ? "expected an object with a step" : problem.text);
        json_decref(row);
    }
    tail_close(&tail);
    return status;
}

Status record_read(Record *r, const char *folder, Error *err)
{
    *r = (Record){
        .folder = folder, .names = json_object(), .early = json_array(), .late = json_array()};
    if (!is_file(path_join(folder, "metrics.jsonl").text))
        return bad_input(err, "%s is not a run folder: it has no metrics.jsonl", folder);
    if (is_file(path_join(folder, "config.yaml").text))
        TRY(read_run_config(folder, &r->config, err));
    TRY(read_rows(r, "metrics.jsonl", add_metrics, err));
    if (!json_object_size(r->names))
        log_warning("%s has no whole row of metrics yet", folder);
    /* Evaluations repeat their prompts, which makes the better comparison. */
    TRY(read_rows(r, "eval_samples.jsonl", add_sample, err));
    r->held_out = json_array_size(r->late) || !is_file(path_join(folder, "samples.jsonl").text);
    if (r->held_out)
        return OK;
    json_array_clear(r->early);
    return read_rows(r, "samples.jsonl", add_sample, err);
}

void record_free(Record *r)
{
    for (size_t i = 0; i < json_object_size(r->names); i++)
        free(r->series[i].at);
    free(r->series);
    json_decref(r->config);
    json_decref(r->names);
    json_decref(r->early);
    json_decref(r->late);
}

const Series *record_series(const Record *r, const char *scope, const char *name)
{
    static const Series none;
    char *key = string_format("%s%s", scope, name);
    const json_t *place = json_object_get(r->names, key);
    free(key);
    return place ? &r->series[json_integer_value(place)] : &none;
}
