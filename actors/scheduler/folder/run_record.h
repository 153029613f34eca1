/* run.json, in the run folder and in each checkpoint: what the results were made from.
 *
 *   began    The Unix time of the run's first start, which tells one run from another.
 *   config   The settings, as the text of config.yaml. Users edit that file, so this is a copy.
 *   directory  The working directory, where the settings' relative paths start.
 *   files    The catalogue.
 *   fork     {checkpoint, given, step} if it began from another run's; `given` is as it was typed.
 *   changes  [{step, by, what}]: what `force` or a fork accepted after that step. */
#pragma once

#include "actors/config/changes.h"
#include "base/json.h"

#define RECORD_FILE "run.json"

json_t *run_record_create(void); /* Of a run that begins now. */
void run_record_describe(json_t *record, const char *config_yaml, const json_t *catalogue);
void run_record_add_changes(json_t *record, int64_t step, const char *by, const StringList *what);

/* The caller owns *out, which is NULL after a failure. */
Status run_record_read(json_t **out, const char *folder, Error *err);
Status run_record_write(const json_t *record, const char *folder,
                        Error *err); /* And config.yaml. */
/* Gives the recorded settings, with defaults for the keys that their release lacked. */
Status run_record_config(const json_t *record, Config *out, Error *err);
/* Adds a line for each file that was edited, added or lost. Where they lie does not count. */
void run_record_compare_files(const json_t *record, const json_t *catalogue, StringList *lines);
