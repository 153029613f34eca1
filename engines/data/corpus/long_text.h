/* Tokenizes a text file of any size as one text. */
#pragma once

#include "engines/data/row_reader.h"
#include "engines/text/tokenizer.h"

/* Takes the next ids of the text, and may change them. `progress` is from 0 to 1. */
typedef struct {
    Status (*take)(void *context, Tokens *ids, bool is_last, double progress, Error *err);
    void *context;
} PieceSink;

bool is_read_as_one_text(const char *path, const ReadOptions *reading);
/* `leads` adds the tokenizer's leading tokens. A text of several megabytes is cut at the ends of
 * words, where tokenizers cut too. A blank one gives nothing. */
Status long_text_encode(const char *path, const Tokenizer *tokenizer, bool leads, PieceSink sink,
                        Error *err);
