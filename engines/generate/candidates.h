/* The likeliest tokens of each of the head's rows. */
#pragma once

#include "engines/tensor/head.h"

typedef struct {
    int32_t id; /* -1 for none, where a tensor rank has fewer tokens than are wanted. */
    TokenStats stats;
} Candidate;

/* On the device, from this rank's share of the vocabulary. */
typedef struct {
    Tensor ids, logits;
    int wanted;
} TopTokens;

/* Only launches, so that it can be recorded. The head's scales must be 1, and its targets 0. */
TopTokens top_tokens_find(Head *head, int wanted);
/* `*per_row` candidates for each row, in no order, among which are the wanted ones. Their
 * log-probabilities have the bits of head_logprobs. The caller frees them. */
Candidate *top_tokens_read(const Head *head, TopTokens top, int *per_row);
