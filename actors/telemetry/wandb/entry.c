#include "actors/telemetry/wandb/entry.h"

#include <string.h>

#include "base/memory.h"

char *dump_compact(const json_t *value)
{
    return json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
}

double member_number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

const char *best_of(const char *metric)
{
    if (!starts_with(metric, "train/") && !starts_with(metric, "eval/"))
        return NULL;
    const char *name = strchr(metric, '/') + 1;
    if (string_is(name, "reward") || starts_with(name, "reward/") || string_is(name, "accuracy") ||
        string_is(name, "margin"))
        return "max";
    return string_is(name, "loss") || string_is(name, "perplexity") ? "min" : NULL;
}

static void keep_better(json_t *value, const json_t *old, const char *best, double sign)
{
    json_t *record = json_object_get(old, best), *rival = json_object_get(value, best);
    if (json_is_number(record) && rival &&
        !(json_is_number(rival) &&
          sign * json_number_value(rival) > sign * json_number_value(record)))
        json_object_set(value, best, record);
}

void summary_update(json_t *summary, json_t *newer)
{
    const char *key;
    json_t *value;
    json_object_foreach(newer, key, value)
    {
        json_t *merged = json_copy(value);
        keep_better(merged, json_object_get(summary, key), "max", 1);
        keep_better(merged, json_object_get(summary, key), "min", -1);
        json_object_set_new(summary, key, merged);
    }
}
