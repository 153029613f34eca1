/* The "model" of a tokenizer file, which turns one word into ids: BPE, WordPiece or WordLevel. */
#pragma once

#include "engines/text/merges.h"

typedef struct WordModel WordModel;

struct WordModel {
    Status (*encode)(const WordModel *model, Slice word, Tokens *out, Error *err);
    Vocabulary vocabulary;
    char *unknown; /* NULL if BPE drops what it cannot spell. */
    Text prefix;   /* Marks a token that continues a word. */
    Text suffix;   /* Marks a token that ends a word. */
    int max_word_chars;
    Merges merges;
    bool fuse_unknown, byte_fallback, ignore_merges;
};

/* The model needs freeing even if this fails. */
Status word_model_load(WordModel *model, const json_t *options, Error *err);
void word_model_free(WordModel *model);
