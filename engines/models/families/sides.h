/* A batch as an encoder and its decoder take it. Prompts are the encoder's rows and replies the
 * decoder's. Both travel through all blocks in one x, so that nothing else crosses into a block:
 * each rank's x is its share of the first, then its share of the second. */
#pragma once

#include "engines/models/model.h"

enum { ENCODER, DECODER };

typedef struct {
    int rows;  /* On all ranks. */
    Share own; /* In x. */
    Attention attention;
    double attended_pairs;
    Tensor keys, own_keys; /* For dropout. */
    Tensor from_batch;     /* The batch's row for each of this side's, */
    Tensor to_batch;       /* and the reverse, with -1 for the other side's. */
} Side;

typedef struct {
    Side sides[2];
    Tensor ids;         /* Of the rows of all ranks' x, as this rank's token table numbers them. */
    Tensor own_keys;    /* Of x. */
    Tensor own_outputs; /* Counts in this rank's rows of the decoder, and is -1 for another's. */
    Attention across;   /* Over the batch's rows, in its order. */
    double crossing_pairs;
} Sides;

/* If the pass splits rows, each side's must divide among the ranks. */
Sides sides_upload(Pass *pass, const Model *model, const Packed *batch);
