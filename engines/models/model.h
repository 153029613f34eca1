/* A model's parameters and its one forward function, which trains, scores and decodes. */
#pragma once

#include "engines/models/architecture.h"
#include "engines/models/packed.h"
#include "engines/tensor/ops.h"

enum { MAX_SEGMENTS = 3 };

typedef enum { PARAM_MATRIX, PARAM_GAIN, PARAM_BIAS } ParamKind;

/* Consecutive outputs of a parameter that the checkpoint keeps as one tensor. */
typedef struct {
    char *name;
    int first, outputs;
} Segment;

typedef struct {
    Var var;
    ParamKind kind;
    bool transposed;
    size_t offset; /* In elements, in the weights and in every buffer that mirrors them. */
    Segment segments[MAX_SEGMENTS];
    int n_segments;
} Param;

typedef struct {
    Layer attention_norm, qkv, query_norm, key_norm, attention_out, mlp_norm, up, down;
} Block;

/* A family fills the layers that it has. */
typedef struct {
    Device *device;
    Architecture shape;
    Param **params;
    size_t n_params, params_capacity;
    Tensor weights; /* All parameters, flat. */
    Tensor master;  /* Their F32 originals, if they have 16 bits and are trained. */
    bool owns_weights;
    float loss_scale; /* The optimizer's. Multiplies the gradients, to keep F16's in range. */

    Var *tokens, *positions, *token_types;
    Layer embedding_norm, final_norm, pooler, head;
    Block *blocks;
} Model;

/* Reads the config files. The model has no weights until it allocates or borrows them. */
Status model_create(Model **out, Device *device, const char *folder, ModelUse use, Error *err);
void model_destroy(Model *model); /* Accepts NULL. */

Status model_allocate(Model *model, Error *err);
Status model_allocate_trainable(Model *model, Error *err);
/* Computes from now on with weights of the same layout that someone else owns. */
void model_borrow(Model *model, void *weights);
/* A parameter's part of a buffer that mirrors the weights. */
Tensor param_in(const Param *param, Tensor buffer);
Tensor model_exact_weights(const Model *model); /* The master, if there is one. */
int64_t model_parameter_count(const Model *model);
/* Ends a message about outputs that are not finite; may be empty. */
const char *model_overflow_advice(const Model *model);

/* [outputs, width]: what model->head takes. `caches` has a tensor for each block, or is NULL. */
Var *model_forward(Pass *pass, const Model *model, const Packed *batch, const Tensor *caches);
