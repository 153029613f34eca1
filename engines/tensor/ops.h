/* The ops that models are written in. Activations are [tokens, width]. */
#pragma once

#include "engines/tensor/pass.h"

/* All but the weight may be NULL. */
typedef struct {
    Var *weight, *bias;
    Var *a, *b; /* LoRA's factors, with which a linear layer adds scale * x a' b'. */
    float scale;
    Split split; /* Among tensor ranks. */
} Layer;

/* Rows of an embedding table or of an activation. */
Var *gather(Pass *pass, Var *table, Tensor ids);
Var *gather_passing(Pass *pass, Var *table, Tensor ids); /* No backward may read its value. */
/* The same where each of the group's ranks has some of the table, and -1 for the others' ids. */
Var *gather_across(Pass *pass, const Group *group, Var *table, Tensor ids);
/* Adds such rows to x, in place. */
void add_gathered(Pass *pass, Var *x, Var *table, Tensor ids);

/* x w' + bias + residual; the residual may be NULL. A layer split by outputs gives this rank's
 * columns for the rows of all tensor ranks, and one split by inputs takes those (Korthikanti et al.
 * 2022). Only the second may have a residual. */
Var *linear(Pass *pass, Var *x, Layer layer, Var *residual);
/* The same with an F32 result, for values and scores. */
Var *scalar_head(Pass *pass, Var *x, Layer layer);
Var *layer_norm(Pass *pass, Var *x, Layer layer, float eps);
Var *rms_norm(Pass *pass, Var *x, Layer layer, float eps);
/* RMSNorm of each query and key head. */
Var *head_norm(Pass *pass, Var *qkv, Layer queries, Layer keys, Heads heads, float eps);
Var *activate(Pass *pass, Var *x, Activation activation);
/* f(gate) * up, of x = [gate, up]. */
Var *gate(Pass *pass, Var *x, Activation activation);
/* residual + dropout(x), in place, so nothing may have read x yet. Without a
 * residual, the rate may be 0. */
void dropout(Pass *pass, Var *x, Dropout spec, Var *residual);
/* These two are in place too. */
void add_residual(Pass *pass, Var *y, Var *residual);
void scale_by(Pass *pass, Var *x, float factor);
/* Rotary position embedding, in place. */
void rotate(Pass *pass, Var *qkv, Tensor angles, Heads heads);
/* `pairs` counts the (query, key) positions that meet, for the pass's flops. The bias may be NULL.
 */
Var *attention(Pass *pass, Var *qkv, Var *bias, const Attention *unbiased, double pairs);

/* For ops: adds dy to the residual's gradient, which may take it over. */
void pass_to_residual(Pass *pass, Var *residual, Tensor dy);
