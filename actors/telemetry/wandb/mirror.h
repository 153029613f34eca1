/* Turns the run folder's files into W&B's entries. They go to a .wandb file and, online, to the
 * upload. Nothing here waits for the network but mirror_close. */
#pragma once

#include "actors/telemetry/wandb/settings.h"

typedef struct Mirror Mirror;

/* What the run folder held from before this start. */
typedef struct {
    int64_t last_step; /* Of its rows, or -1. */
    int64_t log_bytes;
} Earlier;

/* `settings` must outlast it. */
Status mirror_open(Mirror **out, WandbSettings *settings, const char *run_folder,
                   int64_t parameters, Earlier earlier, Error *err);
void mirror_add_row(Mirror *mirror, json_t *metrics); /* A row of metrics.jsonl. */
/* Adds the summary, new samples and console lines, and the system's readings if they are due. */
void mirror_poll(Mirror *mirror);
/* Ends the W&B run, and tells the user where it is. `cause` is read only after a failure. */
void mirror_close(Mirror *mirror, Status status, const Error *cause);
