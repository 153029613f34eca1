/* A block's MLP as a mixture of experts (Shazeer et al. 2017). */
#pragma once

#include <stdlib.h>

#include "engines/tensor/ops.h"

typedef struct {
    int count; /* In a block; 0 for a dense model. */
    int chosen, width;
    int blocks;         /* That have experts. */
    bool renormalizes;  /* The chosen experts' weights sum to 1. */
    float balance_coef; /* The config's. */
} ExpertShape;

/* Zeros in a dense block. */
typedef struct {
    Layer router;
    Var **up, **down; /* Each expert's weights; `up` gives [gate, up]. */
    Share held;       /* The experts of which this rank has all or a part. */
    Share reached;    /* Those of it and its expert peers. */
} Experts;

static inline void experts_release(Experts *experts)
{
    free((void *)experts->up);
    free((void *)experts->down);
}
