/* Reads whole distributions out of a head, or their likeliest tokens: a teacher's side of
 * distillation. */
#pragma once

#include "engines/tensor/head.h"
#include "engines/tensor/split_vocabulary.h"

/* On the host. A row of the first two has the top k, or else the whole vocabulary. */
typedef struct {
    float *probs;
    int32_t *ids; /* Only with a top k. */
    float *entropies;
} Distributions;

typedef struct {
    Head *head;
    LogitJoiner joiner;
    Tensor shared;      /* A chunk's logits of the ids that are asked for. */
    Tensor ids, values; /* Of its top k, if there is one. */
} DistributionReader;

DistributionReader distributions_begin(Head *head, int top_k);
/* The softmax at `scale` over the first `vocabulary` ids, or over the top k of them. Every tensor
 * rank calls it; each writes the head's first `n_wanted` rows to `out`. */
void distributions_read(DistributionReader *reader, int vocabulary, float scale, int n_wanted,
                        Distributions out);
