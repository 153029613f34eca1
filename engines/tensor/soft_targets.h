/* A head's rows against whole distributions, which a teacher gives. It works a chunk at a time. */
#pragma once

#include "engines/tensor/head.h"

/* A row's distribution, on the host. */
typedef struct {
    const float *probs; /* NULL for a row of padding. */
    const int32_t *ids; /* NULL if they count from 0. */
    int width;
} Distribution;

typedef struct {
    Head *head;
    float scale;
    Tensor scales, stats;             /* Of all rows. */
    Tensor probs, ids, dots, weights; /* Of a chunk's; ids are none without a top k. */
} SoftTargets;

/* The head's logits are multiplied by `scale`. With a top_k, every distribution has so many ids. */
SoftTargets soft_begin(Head *head, int top_k, float scale);
/* The arrays run over the chunk. expected[i] is the sum of row i's probs times the head's
 * log-probabilities. */
void soft_logprobs(SoftTargets *soft, int first, int count, const Distribution *rows,
                   double *expected);
/* Follows soft_logprobs on the chunk, in place of head_backward. Adds to the loss -weight times
 * the expected log-probability of its first `n_weighted` rows. */
void soft_backward(SoftTargets *soft, int first, int count, const TokenGradient *gradients,
                   float weight, int n_weighted);
