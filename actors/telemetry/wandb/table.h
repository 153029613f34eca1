/* A file of samples as a W&B table. */
#pragma once

#include "actors/telemetry/tail.h"

typedef struct {
    const char *name;
    Tail source;
    json_t *rows;
    bool changed;    /* Since it was last saved. */
    double next_due; /* The runtime from which it may be saved again. */
} Table;

Table table_open(const char *run_folder, const char *name); /* Follows NAME.jsonl. */
void table_close(Table *table);

/* Takes in new samples. A full table drops every second row, so it always spans the run. */
void table_read(Table *table);
/* Writes it beneath `files`. *value is what stands for it in a row, with its `path`. */
Status table_save(Table *table, const char *files, int64_t step, json_t **value, Error *err);
