/* One row of training data, from JSON to ids. */
#pragma once

#include "engines/data/dataset.h"

/* What the row's loader needs to know, and nobody after it. */
typedef struct {
    bool repeats_prompt, is_rendered;
    bool answers_differ; /* As messages, whatever the template makes of them. */
    int n_closing;       /* The prompt's last tokens, which ask for the reply. */
} RowNotes;

/* Reads the reader's latest row. Free *row even after a failure. */
Status row_read(Row *row, RowNotes *notes, const RowReader *reader, const DataOptions *options,
                const Tokenizer *tokenizer, Error *err);
void row_free(Row *row);
