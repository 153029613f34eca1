/* One step's row of metrics.jsonl. */
#pragma once

#include <stdint.h>

#include "base/json.h"

typedef struct {
    json_t *row;
    const char *scope; /* Names become "scope/name", so one piece of code serves train and eval. */
} Metrics;

void metrics_begin(Metrics *metrics, int64_t step);
void metrics_release(Metrics *metrics);

/* JSON has no NaN or infinity, so such a value is written as null. */
void metrics_set(Metrics *metrics, const char *name, double value);
void metrics_add(Metrics *metrics, const char *name, double value);
/* By its full name. NaN if absent. */
double metrics_get(const Metrics *metrics, const char *key);

Status metrics_write(const Metrics *metrics, FILE *file, Error *err);
