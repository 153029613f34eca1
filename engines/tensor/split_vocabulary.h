/* A vocabulary of which each tensor rank has a share. */
#pragma once

#include "engines/tensor/pass.h"

/* Ids within `own` count from its start, and the others become -1. `ids` is NULL in a plan. */
void upload_own_ids(Device *device, Tensor to, const int32_t *ids, Share own);
/* From the softmax of each rank's own logits to that of all, with the same bits on every rank. */
void merge_token_stats(const Group *ranks, int vocabulary, const int32_t *targets,
                       TokenStats *stats, int count);

/* Sampling needs whole rows. */
typedef struct {
    const Pass *pass;
    Tensor parts, whole;
} LogitJoiner;

LogitJoiner logit_joiner(Pass *pass, int rows, int vocabulary);
Tensor join_logits(const LogitJoiner *joiner, Tensor own); /* Lasts until the next call. */
