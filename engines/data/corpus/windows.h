/* A share of a corpus as a Dataset, whose rows are made when they are asked for. A training row is
 * a pure function of the seed and its index, which counts on from one epoch to the next. */
#pragma once

#include "engines/data/corpus/corpus.h"
#include "engines/data/corpus/spans.h"
#include "engines/data/dataset.h"

enum { MAX_WINDOWS = 2000000000 };

typedef enum {
    NEXT_TOKENS,     /* Across documents. The prompt is one token, and `length` follow it. */
    DOCUMENT_PIECES, /* The prompt is up to `length` tokens of one document. */
    CORRUPTED_SPANS, /* `length` tokens across documents, made into an input and its target. */
} WindowKind;

/* What it points to must outlast the windows. */
typedef struct {
    const Corpus *corpus;
    WindowKind kind;
    int length;
    const Corruption *corruption;
    Holdout holdout;
    DataShare share;
    bool is_held_out; /* Then the rows are the first max_rows, and the last ones may be short. */
    int max_rows;
    bool shuffle;
    uint64_t seed;
} WindowRequest;

/* Of one source's share. */
typedef struct {
    int64_t documents, tokens;
    double weight; /* Its part of the rows. */
} WindowCounts;

typedef struct Windows Windows;

/* Gives at least one row, and a part for each source. Free both even after a failure. */
Status windows_create(Windows **out, Dataset *data, const WindowRequest *request, Error *err);
WindowCounts windows_counts(const Windows *windows, int source);
void windows_destroy(Windows *windows); /* Accepts NULL. */
