/* The folder that a run writes to, locked against a second run. */
#pragma once

#include "actors/scheduler/folder/resume.h"

typedef struct {
    FILE *lock, *metrics, *samples, *eval_samples; /* The last two only if the run writes them. */
    char *output;
    json_t *record;
    ResumePoint from;
} RunFolder;

/* Decides where the run starts, cuts the .jsonl files back to there, and writes config.yaml and the
 * record. A refused run changes nothing. Close *out even after a failure. */
Status run_folder_begin(RunFolder *out, ResumePoint *from, const Config *planned,
                        const RunInputs *inputs, const json_t *catalogue, Error *err);
/* Puts config.yaml, the record and the W&B id in a checkpoint, and makes durable the rows that were
 * flushed. Another thread may append meanwhile. */
Status run_folder_stamp(const RunFolder *folder, const char *partial_checkpoint, Error *err);
/* Drops the metrics and eval samples of this step and later. Call it before telemetry starts. */
Status run_folder_forget_from(RunFolder *folder, int64_t step, Error *err);
void run_folder_close(RunFolder *folder);
