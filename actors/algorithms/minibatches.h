/* Passes over a batch in minibatches, each pass in its own seeded order. */
#pragma once

#include "protocol/batch.h"

typedef struct {
    const Batch *batch;
    int passes, size;
    uint64_t key;

    Batch
        current; /* Borrows the samples' content, and keeps their order, so prompts stay shared. */
    int pass, done;
    int *order;
} Minibatches;

bool minibatches_next(Minibatches *minibatches);
bool minibatches_at_last(const Minibatches *minibatches);
void minibatches_end(Minibatches *minibatches);
