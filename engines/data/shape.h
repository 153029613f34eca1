/* What a row's fields mean, whichever of the known shapes it has. */
#pragma once

#include "engines/data/row.h"

typedef struct {
    Field field;
    double score;
} Reply;

/* Owns its values. Each is a string, or a list of messages as messages_read gives it. */
typedef struct {
    Field prompt;   /* No value if the replies hold it. */
    Reply *replies; /* The best first. */
    int n_replies;
    Field whole;       /* Instead of those: a text or conversation to learn all of. */
    bool is_separate;  /* The prompt is a question or order, which its reply does not continue. */
    bool is_unwanted;  /* The row marks its only reply as a bad one. */
    const char *taken; /* The field that holds the prompt and nothing else, or NULL. */
} Shape;

/* `template` is the prompt template, or NULL. `names` is NULL for a command, which takes none. Free
 * *shape even after a failure. */
Status shape_read(Shape *shape, const RowReader *reader, RowKind kind, const FieldNames *names,
                  const char *template, const Tokenizer *tokenizer, Error *err);
void shape_free(Shape *shape);

/* A prompt with one reply or two. Owns its values. */
typedef struct {
    Field prompt, replies[2];
    int n_replies;
} Exchange;

/* With the replies at those places, or the first alone if `worse` is -1. An implicit prompt is
 * split off; the prompt has no value if the replies share none. */
Exchange shape_exchange(const Shape *shape, int better, int worse);
void exchange_free(Exchange *exchange);
