/* The "model" of a tokenizer file, which turns one word into ids. */
#pragma once

#include "engines/text/merges.h"

typedef struct WordModel WordModel;

typedef struct {
    double *scores;       /* By id. */
    uint64_t *beginnings; /* A bit for the hash of each token's every prefix. */
    double unknown_score;
    int32_t unknown; /* -1 if there is none. */
} Unigram;

struct WordModel {
    Status (*encode)(const WordModel *model, Slice word, Tokens *out, Error *err);
    Vocabulary vocabulary;
    char *unknown; /* NULL if BPE drops what it cannot spell. */
    Text prefix;   /* Marks a token that continues a word. */
    Text suffix;   /* Marks a token that ends a word. */
    int max_word_chars;
    Merges merges;
    Unigram unigram;
    bool fuse_unknown, byte_fallback, ignore_merges;
};

/* The model needs freeing even if this fails. */
Status word_model_load(WordModel *model, const json_t *options, Error *err);
void word_model_free(WordModel *model);
/* Spells the text with tokens like <0x0A>, or pushes nothing if one is missing. */
bool word_model_push_bytes(const WordModel *model, Slice symbol, Tokens *out);
