/* One row of training data, from JSON to ids. */
#pragma once

#include "engines/data/labels.h"
#include "engines/data/prompt.h"

/* What an algorithm reads: a prompt alone, with two replies, with a reply to imitate, or a text
 * with its label. */
typedef enum { ROWS_PROMPTS, ROWS_PAIRS, ROWS_EXAMPLES, ROWS_LABELLED } RowKind;
typedef enum { OVERLONG_DROP, OVERLONG_KEEP_START, OVERLONG_KEEP_END, OVERLONG_ERROR } Overlong;
typedef enum { INVALID_ERROR, INVALID_SKIP } OnInvalid;

typedef struct {
    RowKind kind;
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
    LabelSet *labels; /* Of labelled rows, which it learns from or checks. */
} DataOptions;

typedef struct {
    bool is_chat;
    bool has_messages;  /* The row itself held a chat, and not a string that became a turn. */
    bool label_is_json; /* It was no string. */
    Text prompt;        /* As the model reads it; empty for a pair in chat form. */
    Text conversation;  /* The messages of a chat prompt that is not cut, as JSON. */
    Text label;         /* data is NULL if the row has none; other JSON values are serialized. */
    Tokens prompt_ids;  /* Never empty. */
    Tokens chosen, rejected; /* An example has only the first. */
    Tokens trained;     /* An example's 0 or 1 for each of `chosen`; empty if all are trained. */
    Text extra;         /* A prompt's other fields, as a JSON object; may be empty. */
    double margin;      /* By which a pair's chosen reply should win. */
    int second_segment; /* Where token type 1 starts in `prompt_ids`; 0 if nowhere. */
    Tokens documents;   /* In a corpus's window: rising places above 0 where documents start. */
} Row;

void row_free(Row *row);

/* These read the reader's latest object. */
Status row_read_label(const RowReader *reader, const DataOptions *options, Row *row, Error *err);
Status row_read_margin(const RowReader *reader, const DataOptions *options, double *out,
                       Error *err);
Text row_other_fields(const json_t *object, const char *taken); /* `taken` may be NULL. */
