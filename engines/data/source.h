/* From what a user calls data to files on disk. */
#pragma once

#include "engines/data/row.h"

/* A file or folder, a Hub data set, or a pair of Megatron prefixes. The other strings may be NULL.
 */
typedef struct {
    char *path, *hub;
    char *subset, *split, *revision;
    double weight; /* 0: not set. */
    int max_rows;  /* 0: all. */
    ReadOptions reading;
    FieldNames fields;
    char *prompt_template;
    char *chosen, *rejected;
} DataSource;

typedef struct {
    DataSource *items;
    int n;
    const char *key; /* What messages call the list, such as "data.train"; may be NULL. */
} DataSources;

/* Finds, and if need be downloads, the source's files. `for_eval` decides the default split. Free
 * *files, which starts empty, even after a failure. */
Status source_locate(const DataSource *source, bool for_eval, StringList *files, Error *err);
char *source_name(const DataSource *source); /* For messages. Free it. */
/* Its own; else 1 if any other has a weight; else 0. */
double sources_weight(const DataSources *sources, int index);
/* Puts the key of source `index` before the error, if `status` is one. */
Status sources_blame(const DataSources *sources, int index, Status status, Error *err);
