/* One share of some documents, cut into windows: an endless stream of them, each epoch in its own
 * order. Memory holds one number for every 32 documents. */
#pragma once

#include "engines/data/corpus/documents.h"
#include "engines/data/holdout.h"

typedef struct {
    int length;            /* Tokens of a whole window, */
    int stride;            /* and from its start to the next one's. */
    bool within_documents; /* No window crosses a document's end, so its last may be short. */
    bool keeps_rest;       /* Else what is left at the end of all makes no short window. */
} Cutting;

typedef struct {
    const Documents *documents;
    Cutting cutting;
    int64_t first_document, n_documents, first_token, n_tokens; /* Of the share. */
    int64_t n_windows;                                          /* In an epoch. */
    bool shuffles;
    uint64_t key;
    int64_t marked_epoch;
    int64_t *marks;
} Reel;

/* Shares are runs of documents, rounded as by Megatron-LM; or runs of tokens, if that would leave
 * nothing to train or to evaluate on. `key` is NULL to keep the order. */
Reel reel_create(const Documents *documents, const Holdout *holdout, DataShare share,
                 Cutting cutting, const uint64_t *key);
void reel_destroy(Reel *reel);
/* `starts` gets the places above 0 at which a document starts. Both lists start empty. */
Status reel_read(Reel *reel, int64_t place, Tokens *ids, Tokens *starts, Error *err);

/* The place-th of the numbers below n, in an order that the key decides. */
int64_t shuffled_place(uint64_t key, int64_t place, int64_t n);
