/* The ops that models are written in. Activations are [tokens, width]. */
#pragma once

#include "engines/tensor/pass.h"

/* All but the weight may be NULL. */
typedef struct {
    Var *weight, *bias;
    Var *a, *b; /* LoRA's factors, with which a linear layer adds scale * x a' b'. */
    float scale;
} Layer;

/* Rows of an embedding table or of an activation. */
Var *gather(Pass *pass, Var *table, Tensor ids);
/* Adds such rows to x, in place. */
void add_gathered(Pass *pass, Var *x, Var *table, Tensor ids);

/* x w' + bias + residual; the residual may be NULL. */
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
/* Rotary position embedding, in place. */
void rotate(Pass *pass, Var *qkv, Tensor angles, Heads heads);
/* `pairs` counts the (query, key) positions that meet, for the pass's flops. */
Var *attention(Pass *pass, Var *qkv, const Attention *spec, double pairs);
