/* A masked language model's samples, from pieces of documents (Devlin et al. 2019). */
#pragma once

#include "engines/text/tokenizer.h"
#include "protocol/batch.h"

typedef struct {
    const Tokenizer *tokenizer; /* It has a mask token and, to order sentences, a pair's layout. */
    double probability, mask_share, random_share;
    bool orders_sentences;
} Masking;

/* Fills the prompt, reply, places, second segment and target of an empty sample, as a function of
 * the key. The piece has two tokens or more. */
void mask_piece(const Masking *masking, const Tokens *piece, uint64_t key, Sample *sample);
