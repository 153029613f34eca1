/* A classifier's input: a text or a pair of texts between the tokenizer's special tokens. */
#pragma once

#include "engines/data/faults.h"
#include "engines/data/row.h"

/* The ids of the texts alone. */
typedef struct {
    Tokens first, second;
    bool is_pair;
} Segments;

/* How many special tokens go around the texts. For a pair, the tokenizer must have a layout. */
int segments_framing(const Tokenizer *tokenizer, bool is_pair);
/* Appends them to the empty *out. Returns where token type 1 starts, or 0 if nowhere. */
int segments_join(const Segments *segments, const Tokenizer *tokenizer, Tokens *out);
void segments_free(Segments *segments);

/* The fields that hold the text of the reader's latest row, and the second of a pair. */
void labelled_find_texts(const RowReader *reader, const FieldNames *names, Field *first,
                         Field *second);
/* Encodes `text`, and `second` if it is set. Free *out even after a failure. */
Status segments_encode(Segments *out, const RowReader *reader, const Tokenizer *tokenizer,
                       const Text *text, Field second, Error *err);
/* Reads the latest row, with its label as JSON. Free *row even after a failure. */
Status labelled_read(const RowReader *reader, const DataOptions *options,
                     const Tokenizer *tokenizer, Row *row, Fate *fate, Error *err);
