/* Sends entries to W&B from a thread of its own. They wait on disk, so an outage of any length
 * loses none and takes no memory. */
#pragma once

#include "actors/telemetry/wandb/bookmark.h"
#include "actors/telemetry/wandb/settings.h"

typedef struct Upload Upload;

/* `files` is the folder of the files that entries name. All three must outlast the upload. */
Status upload_start(Upload **out, const WandbSettings *settings, json_t *config, const char *files,
                    const Bookmark *bookmark, Error *err);
void upload_add(Upload *upload, EntryKind kind, json_t *value);
/* After ENTRY_EXIT. Waits until W&B has everything, and returns true, or until it has taken nothing
 * for the finish_timeout. */
bool upload_finish(Upload *upload);
/* After that: adds to a .wandb file every entry but the lines that W&B has confirmed. False if
 * some were lost on the way to the disk. *end is the bookmark after them. */
bool upload_write_rest(Upload *upload, FILE *run_file, Bookmark *end);
void upload_destroy(Upload *upload); /* Accepts NULL. */
