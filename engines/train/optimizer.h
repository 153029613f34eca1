/* AdamW and plain SGD over a model's flat weights, with clipping by the global norm. */
#pragma once

#include "engines/models/model.h"

typedef struct {
    bool adam;
    double beta1, beta2, eps, weight_decay;
    double max_norm; /* 0 is off. */
} OptimizerSettings;

typedef struct Optimizer Optimizer;

/* Gives every parameter a gradient. The model must be trainable, and outlive it. */
Status optimizer_create(Optimizer **out, Model *model, OptimizerSettings settings, Error *err);
void optimizer_destroy(Optimizer *optimizer); /* Accepts NULL. */

/* Applies and clears the gradients, and returns their norm before clipping. If that is not finite,
 * weights and moments stay as they were. In F16 that also halves the model's loss scale, down to 1.
 */
double optimizer_step(Optimizer *optimizer, double lr);
