/* The folder that a run writes to, locked against a second run. */
#pragma once

#include "actors/config/config.h"
#include "base/files.h"

typedef struct {
    FILE *lock, *metrics, *samples, *eval_samples;
} RunFolder;

/* Makes config->output ready and writes config.yaml. Overwrites no results, and moves none of
 * `inputs`, the paths that the run will read. Close *out even after a failure. */
Status run_folder_open(RunFolder *out, const Config *config, const char *const *inputs,
                       int n_inputs, Error *err);
Status run_folder_open_answers(RunFolder *folder, const Config *config, Error *err);
void run_folder_close(RunFolder *folder);
