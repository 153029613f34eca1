/* Cuts a batch into pieces of few trained tokens, whose losses and gradients add up to the whole's.
 */
#pragma once

#include "protocol/batch.h"

typedef struct {
    const Batch *batch;
    int most_tokens;   /* Trained ones, in a piece. */
    int sample, token; /* Where the next piece starts; zeros at first. */
} Pieces;

/* The next piece, which the caller frees; empty after the last. Only a sample with too many trained
 * tokens is in several, each time with the other pieces' tokens UNTRAINED. */
Batch pieces_next(Pieces *pieces);
