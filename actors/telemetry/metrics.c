#include "actors/telemetry/metrics.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

void metrics_begin(Metrics *metrics, int64_t step)
{
    json_decref(metrics->row);
    metrics->row = json_pack("{sI}", "step", (json_int_t)step);
}

void metrics_release(Metrics *metrics)
{
    json_decref(metrics->row);
    metrics->row = NULL;
}

static void store(Metrics *metrics, const char *name, double value, bool add)
{
    char *key = string_format("%s/%s", metrics->scope, name);
    value += add ? json_number_value(json_object_get(metrics->row, key)) : 0;
    json_object_set_new(metrics->row, key, isfinite(value) ? json_real(value) : json_null());
    free(key);
}

void metrics_set(Metrics *metrics, const char *name, double value)
{
    store(metrics, name, value, false);
}

void metrics_add(Metrics *metrics, const char *name, double value)
{
    store(metrics, name, value, true);
}

double metrics_get(const Metrics *metrics, const char *key)
{
    const json_t *value = json_object_get(metrics->row, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

Status metrics_write(const Metrics *metrics, FILE *file, Error *err)
{
    if (json_write_line(file, metrics->row) && fflush(file) == 0)
        return OK;
    return failure(err, "cannot write metrics.jsonl: %s", strerror(errno));
}
