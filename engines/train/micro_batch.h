/* Cuts a batch into micro-batches and packs them, each shared prompt once. */
#pragma once

#include "engines/models/model.h"
#include "protocol/batch.h"

typedef enum {
    READ_REPLY,    /* An output for each trained reply token, at the position that predicts it. */
    READ_SEQUENCE, /* One output for prompt and reply together, where classifiers read. */
} Reading;

typedef struct {
    const Model *model;
    const Batch *batch;
    Reading reading;
    int unit;       /* Samples that stay together. */
    int max_tokens; /* Only a micro-batch of one unit may exceed it. */

    Tokens cuts; /* Where this data rank's micro-batches start, and where the last ends. */
    int count;   /* At least 1. It includes empty ones that keep the ranks in step. */

    Sample *samples; /* The current micro-batch. */
    int n;
    Packed packed; /* Padded so that its rows and outputs divide among the sequence ranks. */
    int n_outputs; /* Without that padding. */
    /* For READ_REPLY, of each output: the token that it predicts, its sample, and its place in the
     * reply. A masked sample with a sentence order ends with its first row, whose place is -1. */
    Tokens targets, owners, places;
} MicroBatches;

/* Needs the first five fields. Data ranks get runs of the batch with nearly equal tokens. */
void micro_batches_cut(MicroBatches *micro);
void micro_batches_pack(MicroBatches *micro, int index); /* Makes it the current one. */
void micro_batches_free(MicroBatches *micro);
