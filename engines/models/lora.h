/* LoRA (Hu et al. 2021): the base is frozen, and a linear layer computes x W' + scale * x A' B'.
 *
 * Modules that are computed as one, such as q, k and v, keep factors of their own, as in PEFT:
 * their A's are stacked, and their B's are blocks of a matrix that is zero elsewhere. */
#pragma once

#include "engines/models/model.h"

/* With a saved adapter, whatever else is set must agree with it. */
typedef struct {
    int rank;
    double alpha;       /* 0: twice the rank. */
    bool stabilized;    /* rsLoRA. */
    StringList targets; /* Ends of module names, as in PEFT; none or "all-linear" for all. */
    const char *saved;  /* The folder of an adapter to start from, or NULL. */
} LoraSettings;

/* Freezes the base and declares the factors, before the model has weights. */
Status lora_attach(Model *model, const LoraSettings *settings, Error *err);
/* Reads the saved adapter, with its head if it has one, or else draws A and leaves B zeros. */
Status lora_fill(Model *model, uint64_t seed, Error *err);
