/* A batch as a model takes it: the rows of all sequences, end to end. */
#pragma once

#include "base/tokens.h"
#include "kernels/kernels.h"

typedef struct {
    Tokens ids, positions;
    Tokens types;   /* Of the tokens; may be empty for all zeros. */
    Tokens uses;    /* Of each row: how many samples it belongs to; 0 for padding. */
    uint64_t *keys; /* Of each row's dropout, if the model has any. */
    size_t key_capacity;
    Tokens outputs; /* The rows that the head reads; they may repeat. */
    Tokens pages;
    int page_room; /* At least pages.n. Passes of one shape keep their addresses if it is fixed. */
    Span *spans;
    int n_spans, longest;
    size_t span_capacity;
} Packed;

/* Starts a span, whose `past` and `source` are as in Span. */
void packed_open_span(Packed *packed, int past, int source);
/* The same for a reply from its start, after a prompt of that many tokens. */
void packed_open_reply(Packed *packed, int prompt, int source);
int packed_reply_rows(const Packed *packed); /* In spans that have a past. */
void packed_extend(Packed *packed, const int32_t *ids, int n);
void packed_clear(Packed *packed);
void packed_free(Packed *packed);

/* Sizes without content, to plan memory with. */
Packed packed_worst_case(int rows, int outputs, int pages);
