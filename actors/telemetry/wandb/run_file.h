/* The .wandb file that `wandb sync` uploads. Write errors show in ferror(file). */
#pragma once

#include "actors/telemetry/wandb/entry.h"

/* `run` is as in WandbSettings. With `resume`, the upload adds to the run of that id. */
void run_file_begin(FILE *file, const json_t *run, json_t *config, double time, bool resume);
void run_file_add(FILE *file, EntryKind kind, json_t *value);
