/* How far the run's rows have been handed over, to W&B or to a file for `wandb sync`. It is kept in
 * the run folder, so that a restart neither repeats nor skips any. */
#pragma once

#include "actors/telemetry/wandb/entry.h"
#include "base/files.h"

typedef struct {
    Path path;
    const json_t *run;  /* As WandbSettings has it. */
    bool was_found;     /* An earlier start left it, for this W&B run. */
    json_int_t step;    /* Of the last row that was handed over and still stands, or -1. */
    json_int_t counter; /* The next row's `_step` is at least this. */
} Bookmark;

/* The rows after `standing` were dropped from the run, and will come again. */
Bookmark bookmark_open(const char *run_folder, const json_t *run, int64_t standing);
void bookmark_save(const Bookmark *bookmark);
/* Whether the entry is yet to be handed over. A row then gets its `_step` and moves the bookmark.
 */
bool bookmark_admit(Bookmark *bookmark, EntryKind kind, json_t *value);
