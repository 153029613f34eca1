/* The run as W&B should come to hold it, and what of that is yet to be sent. No I/O. */
#pragma once

#include "actors/telemetry/wandb/bookmark.h"

typedef enum { LINES_HISTORY, LINES_SYSTEM, LINES_CONSOLE, N_LINE_FILES } LineFile;

typedef struct {
    json_t *config;  /* In W&B's form. */
    json_t *metrics; /* The list of their definitions, within the config. */
    json_t *summary;
    bool config_changed, summary_changed;
    /* Lines are numbered, so sending one again does not add it again. */
    json_t *lines[N_LINE_FILES];
    json_int_t offsets[N_LINE_FILES];
    size_t unsent_bytes;
    json_t *files, *uploaded; /* Paths to put, and to announce. */
    json_t *exit;             /* Set by the last entry. */
    Bookmark bookmark;        /* W&B's counter only rises, even if the run's own goes back. */
    double earlier_runtime;
} Remote;

/* `found` is the run to continue, as api_find_run gives it, or NULL. */
Remote remote_create(json_t *config, const json_t *found, const Bookmark *kept);
void remote_destroy(Remote *remote);

void remote_add(Remote *remote, EntryKind kind, json_t *value);
/* The request for all that is unsent, which the caller owns, and what follows its success. */
json_t *remote_request(const Remote *remote);
void remote_sent(Remote *remote);
