/* A run's rows, checked and tokenized before any weights load. They wait on disk; memory holds
 * only where each is. */
#pragma once

#include "engines/data/holdout.h"
#include "engines/data/loader.h"
#include "engines/data/source.h"
#include "engines/data/spool.h"

/* One source's rows, which are neighbours. */
typedef struct {
    char *name;
    StringList files;
    double weight; /* 0 in every part, or in none. */
    int first, n;
    RowCounts counts;
} DataPart;

/* Makes rows when they are asked for, in place of stored ones. It orders them itself, epoch after
 * epoch, so an index may pass the data set's `n`. */
typedef struct {
    void *state; /* Borrowed. NULL if the rows are stored. */
    Status (*get)(void *state, int index, Row *out, Error *err);
    int tokens; /* That each row counts for. */
} RowMaker;

/* {0} is empty. */
typedef struct {
    int n;
    RowCounts counts;
    DataPart *parts;
    int n_parts;
    Spool spool;
    int64_t *offsets;
    size_t capacity;
    RowMaker maker;
    int *row_tokens; /* For a budget of tokens; else NULL. */
} Dataset;

typedef struct {
    const DataSources *sources;
    bool for_eval;          /* A folder or Hub data set then gives its held-out split by default. */
    const Dataset *located; /* If set, of the same sources, which are then not looked for again. */
    Holdout holdout;
    DataShare share; /* Of `holdout`. */
    /* Each source brings its own fields and prompt template. `max_rows` is for all together. */
    DataOptions options;
    const Tokenizer *tokenizer;
    Status (*inspect)(void *context, const Row *row, Error *err); /* May be NULL. */
    void *context;
} DataRequest;

/* Gives at least one row. Free *out even after a failure. */
Status dataset_load(Dataset *out, const DataRequest *request, Error *err);
/* The caller frees the row. */
Status dataset_get(const Dataset *dataset, int index, Row *out, Error *err);
size_t dataset_memory(const Dataset *dataset); /* Bytes, with those of an order of its rows. */
void dataset_free(Dataset *dataset);
