/* What the page shows of one run folder, which may be a live run's. */
#pragma once

#include "base/json.h"

enum { SHOWN_SAMPLES = 4 };

typedef struct {
    double x, y;
} Point;

/* Owns its points. {0} is empty. */
typedef struct {
    Point *at;
    size_t n, capacity;
} Series;

void series_push(Series *series, Point point);

typedef struct {
    const char *folder;
    json_t *config;
    json_t *names; /* Each metric's place in `series`. */
    Series *series;
    size_t capacity;
    double last_step;
    json_t *early, *late; /* The first samples of the first step that has any, and of the last. */
    bool held_out;        /* Those are the evaluation's. */
} Record;

Status record_read(Record *record, const char *folder,
                   Error *err); /* Free it even after a failure. */
void record_free(Record *record);
/* A metric against the step; empty if the run has none of it. */
const Series *record_series(const Record *record, const char *scope, const char *name);
