/* Checks and tokenizes all that one reader gives, and fits it to the length limits. */
#pragma once

#include "engines/data/row.h"

typedef struct {
    Status (*keep)(void *context, Row *row, Error *err); /* Owns the row, even if it fails. */
    void *context;
} RowSink;

/* Of the reader's objects. One may give several rows; a malformed one counts as dropped. */
typedef struct {
    int64_t read, dropped;
} RowCounts;

/* Warns, under `name`, of every row that it drops or cuts, by cause, with counts and the first
 * lines. Fails if none is left. */
Status rows_load(RowReader *reader, const char *name, const DataOptions *options,
                 const Tokenizer *tokenizer, RowSink sink, RowCounts *counts, Error *err);
