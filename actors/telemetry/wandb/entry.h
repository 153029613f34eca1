/* What a run tells W&B, one JSON value at a time. The offline file and the upload both take these.
 */
#pragma once

#include "base/json.h"

typedef enum {
    ENTRY_METRIC,  /* {name, best}: plotted against `step`; best is "max", "min" or absent. */
    ENTRY_HISTORY, /* A row, with _step, _runtime and _timestamp. */
    ENTRY_EARLIER, /* The same from before a restart, which W&B may have already. */
    ENTRY_SUMMARY, /* The values that have changed. */
    ENTRY_SYSTEM,  /* {time, runtime, readings} */
    ENTRY_CONSOLE, /* {time, line, is_error} */
    ENTRY_FILE,    /* Its path beneath files/. */
    ENTRY_EXIT,    /* {status, runtime}; the last one. */
} EntryKind;

/* W&B takes JSON within strings. The caller frees the result. */
char *dump_compact(const json_t *value);
double member_number(const json_t *object, const char *key); /* 0 if absent. */

const char *best_of(const char *metric); /* "max", "min", or NULL if neither is better. */
/* Like json_object_update, but a value's "max" or "min" only improves. */
void summary_update(json_t *summary, json_t *newer);
