/* From what a user calls data to Megatron files. */
#pragma once

#include "base/digest.h"
#include "engines/data/source.h"

/* {0} is empty. */
typedef struct {
    StringList names; /* Without .bin or .idx. */
    double *weights;  /* One for each if a file lists them; else NULL. */
    size_t capacity;
} Prefixes;

/* The source may be a prefix, either of its files, a pattern, a folder, or a file of
 * `weight prefix` lines. Finds none if it is of another kind. Free *out even after a failure. */
Status prefixes_find(Prefixes *out, const DataSource *source, bool for_eval, Error *err);
void prefixes_free(Prefixes *prefixes);

char *prefix_of(const char *path);                         /* Without any .bin or .idx. Free it. */
void token_files_add(StringList *files, const char *path); /* Both of that prefix. */
bool names_token_file(const char *path);                   /* As a prefix, or as either file. */

/* Sampled for a .bin beside its index, and else whole. */
Status data_file_digest(const char *path, FileDigest *out, Error *err);
