/* AdamW and plain SGD over a model's flat weights, with clipping by the global norm. Under ZeRO
 * each replica updates its part. Every rank makes the same calls. */
#pragma once

#include "engines/models/model.h"

typedef struct {
    bool adam;
    double beta1, beta2, eps, weight_decay;
    double max_norm; /* 0 is off. */
    double ema;      /* The decay of a moving average of the weights; 0 keeps none. */
    bool on_host;    /* The moments and that average pass through the device only to be updated. */
} OptimizerSettings;

typedef struct Optimizer Optimizer;

/* Gives every parameter that is not frozen a gradient. The model must be trainable, and outlive it.
 */
Status optimizer_create(Optimizer **out, Model *model, OptimizerSettings settings, Error *err);
void optimizer_destroy(Optimizer *optimizer); /* Accepts NULL. */

/* Applies and clears the gradients, and returns their norm before clipping. If that is not finite,
 * weights and moments stay as they were. In F16 that also halves the model's loss scale, down to 1.
 */
double optimizer_step(Optimizer *optimizer, double lr, double factors_lr);

/* The moving average mirrors the weights in F32, and is "none" without `ema`. It starts as the
 * weights are at the first call; the second makes it ema * itself + (1 - ema) * the weights. */
void optimizer_start_average(Optimizer *optimizer);
void optimizer_update_average(Optimizer *optimizer);
Tensor optimizer_average(const Optimizer *optimizer);

/* With the model's loss scale, all that one step leaves for the next. */
typedef struct {
    int steps;                      /* That were applied. */
    int steps_at_scale;             /* Since the loss scale last changed. */
    Tensor mean, variance, average; /* Each mirrors the weights in F32, or is "none". */
} OptimizerState;

OptimizerState *optimizer_state(Optimizer *optimizer);
