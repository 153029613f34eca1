/* A run's rows, checked and tokenized before any weights load. */
#pragma once

#include "engines/data/loader.h"

typedef struct {
    Row *rows;
    size_t capacity;
    int n;       /* At least one. */
    int dropped; /* Malformed rows count too. */
} Dataset;

Status dataset_load(Dataset *out, const char *path, const DataOptions *options,
                    const Tokenizer *tokenizer, Error *err);
/* The caller frees the row. */
Status dataset_get(const Dataset *dataset, int index, Row *out, Error *err);
void dataset_free(Dataset *dataset);
