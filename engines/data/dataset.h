/* Prompts or preference pairs, checked and tokenized before any weights load. */
#pragma once

#include "engines/data/prompt.h"

typedef enum { OVERLONG_DROP, OVERLONG_KEEP_START, OVERLONG_KEEP_END, OVERLONG_ERROR } Overlong;
typedef enum { INVALID_ERROR, INVALID_SKIP } OnInvalid;

/* Names of the fields; NULL means the usual one. */
typedef struct {
    char *prompt, *label, *chosen, *rejected;
} FieldNames;

typedef struct {
    bool pairs; /* Rows hold `chosen` and `rejected` as well as `prompt`. */
    FieldNames fields;
    PromptFormat format;
    int max_length;        /* Prompt plus reply. */
    int max_prompt_length; /* 0: only max_length limits it. */
    int reply_room;        /* Tokens of max_length that a prompt must leave for generation. */
    int max_rows;          /* 0: all. */
    int32_t eos;           /* Ends each reply of a pair. */
    Overlong overlong;
    OnInvalid on_invalid;
    bool needs_label;
    Status (*check_label)(const Text *label, Error *err); /* May be NULL. */
} DataOptions;

typedef struct {
    bool is_chat;
    Text prompt;       /* As the model reads it; empty for a pair in chat form. */
    Text conversation; /* The messages of a chat prompt that is not cut, as JSON. */
    Text label;        /* data is NULL if the row has none; other JSON values are serialized. */
    Tokens prompt_ids; /* Never empty. */
    Tokens chosen, rejected;
} Row;

typedef struct {
    Row *rows;
    int n;       /* At least one. */
    int dropped; /* Malformed rows count too. */
} Dataset;

/* Warns of every row that it drops or cuts, by cause, with counts and the first lines. */
Status dataset_load(Dataset *out, const char *path, const DataOptions *options,
                    const Tokenizer *tokenizer, Error *err);
void dataset_free(Dataset *dataset);
