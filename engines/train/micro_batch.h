/* Cuts a batch into micro-batches and packs them, each shared prompt once. */
#pragma once

#include "engines/models/model.h"
#include "protocol/batch.h"

typedef enum {
    READ_REPLY,    /* An output for each trained reply token, at the position that predicts it. */
    READ_SEQUENCE, /* One output for prompt and reply together, where classifiers read. */
} Reading;

typedef struct {
    const Architecture *shape;
    Reading reading;
    int unit;       /* Samples that stay together. */
    int max_tokens; /* Only a micro-batch of one unit may exceed it. */

    Sample *samples; /* The current micro-batch. */
    int n;
    Packed packed;
    /* For READ_REPLY, of each output: the token that it predicts, its sample, and its place in the
     * reply. */
    Tokens targets, owners, places;
} MicroBatches;

/* Moves to the next micro-batch of `batch`. After the last, frees its own memory and returns false.
 */
bool micro_batches_next(MicroBatches *micro, const Batch *batch);
