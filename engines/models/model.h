/* A model's parameters and its one forward function, which trains, scores and decodes. */
#pragma once

#include "engines/models/architecture.h"
#include "engines/models/packed.h"
#include "engines/models/peft.h"
#include "engines/parallel/mesh.h"
#include "engines/tensor/ops.h"

enum { MAX_SEGMENTS = 3 };

typedef enum { PARAM_MATRIX, PARAM_GAIN, PARAM_BIAS } ParamKind;

/* Consecutive outputs of a parameter that the checkpoint keeps as one tensor. */
typedef struct {
    char *name;
    int all_outputs, all_inputs; /* The tensor's; a vector has one input. */
    int first, outputs;          /* The rows of the parameter that are this rank's share of it. */
    int first_input, inputs;     /* If it is only these columns; the others are zeros. */
    int stripes; /* If not 0, the tensor is so many modules end to end, each split on its own. */
    float deviation; /* Of random weights, if not the architecture's. */
} Segment;

typedef struct Param {
    Var var;
    ParamKind kind;
    bool transposed;
    bool frozen;         /* It lies in the model's base, not in its weights. */
    bool is_factor;      /* Of LoRA. */
    struct Param *a, *b; /* Its own factors, or NULL. */
    int unit;            /* See sharding.h. */
    Split axis;
    int most_rows, most_cols; /* On any tensor rank. */
    bool is_held;             /* By this pipeline rank. */
    size_t offset;            /* In elements, in a whole buffer; see flat.h. */
    Segment segments[MAX_SEGMENTS];
    int n_segments;
    bool is_new;         /* Drawn, not read from the files. */
    bool may_be_new;     /* It is, if they lack it. */
    int expert, experts; /* Which of how many it belongs to; the second is 0 for any other. */
} Param;

typedef struct {
    Layer attention_norm, qkv, query_norm, key_norm, attention_out, mlp_norm, up, down;
    Layer cross_norm, cross_query, cross_kv, cross_out; /* A decoder's attention to its encoder. */
    Layer last_norm;                                    /* Ends that encoder. */
    Experts experts;                                    /* In place of `up` and `down`. */
} Block;

typedef struct {
    int rank; /* 0 without an adapter. */
    float scale;
    json_t *config; /* For adapter_config.json. */
    Peft saved;     /* What it starts from, if anything. */
} Lora;

/* Elements of a flat buffer. */
typedef struct {
    size_t first, count;
} Extent;

typedef struct {
    Extent *units;
    size_t size, largest_block;
} Flat;

typedef struct Gathering Gathering;
typedef struct Gradients Gradients;

/* A family fills the layers that it has. */
typedef struct {
    Device *device;
    const Mesh *mesh;
    Architecture shape; /* Of the whole model. */
    Heads heads;        /* This tensor rank's. */
    Param **params;
    size_t n_params, params_capacity;
    Tensor weights; /* All parameters that are not frozen, flat. */
    Tensor master;  /* Their F32 originals, if they have 16 bits and are trained. */
    Tensor base;    /* The frozen ones. */
    Flat flats[2];  /* Of the weights and of the base. */
    Tensor window;  /* See weights/rows.h. */
    Gathering *gathering;
    bool owns_weights, owns_base;
    bool base_is_filled; /* By another process, so that loading leaves it alone. */
    Lora lora;
    Gradients *gradients; /* The optimizer's, as is the next. */
    float loss_scale;     /* Multiplies the gradients, to keep F16's in range. */

    DropRates dropout; /* In passes that record. */

    Var *tokens, *positions, *token_types;
    Var *distance_biases[2]; /* The encoder's and the decoder's: [buckets, heads]. */
    Layer embedding_norm, final_norm, pooler, head;
    Layer transform, transform_norm; /* Before a masked language model's head. */
    Layer order_head;
    Block *blocks;
} Model;

/* Reads the config files. The model has no weights until it allocates or borrows them. */
Status model_create(Model **out, Device *device, const char *folder, ModelUse use, Error *err);
/* The same for one rank's share. The layout must suit the shape, and the mesh outlive the model. */
Status model_create_sharded(Model **out, Device *device, const Mesh *mesh, const char *folder,
                            ModelUse use, Error *err);
void model_destroy(Model *model); /* Accepts NULL. */

/* Moves all parameters but a decoder's score head to the base, before there are weights. A
 * critic's base is then the start of its language model's, in the same layout. */
void model_freeze(Model *model);
Status model_allocate_base(Model *model, Error *err);
void model_borrow_base(Model *model, void *base);

Status model_allocate(Model *model, Error *err);
Status model_allocate_master(Model *model, Error *err);    /* If the weights have 16 bits. */
Status model_allocate_trainable(Model *model, Error *err); /* Both. */
/* Computes from now on with weights of the same layout that someone else owns. */
void model_borrow(Model *model, void *weights);
void model_release(Model *model); /* Its memory on the device; model_destroy does. */
/* A parameter's part of a whole buffer that mirrors the weights. */
Tensor param_in(const Param *param, Tensor buffer);
Tensor model_exact_weights(const Model *model); /* The master, if there is one. */
/* Every replica calls these two. The second shares the parts of the weights that each has changed.
 */
void model_round_master(const Model *model); /* Into the weights, if there is one. */
void model_spread_update(const Model *model);
/* A view whose exact weights are `values`, an F32 mirror of them, to import to or export from. */
Model model_with_values(const Model *model, Tensor values);
int64_t model_parameter_count(const Model *model);
int64_t model_unfrozen_count(const Model *model);
/* Before any memory is planned. A negative rate takes those of config.json. */
void model_set_dropout(Model *model, double rate);
bool model_has_dropout(const Model *model);
/* Ends a message about outputs that are not finite; may be empty. */
const char *model_overflow_advice(const Model *model);

/* Runs one pipeline stage. x is the result of the stage before, or NULL for the first. The last
 * gives [outputs, width], which model->head takes. If the pass splits rows, the batch's rows and
 * outputs must divide among the sequence ranks, and x and the result are this rank's share.
 * `caches` has a tensor for each block, or is NULL. */
Var *model_forward(Pass *pass, const Model *model, const Packed *batch, const Tensor *caches,
                   int stage, Var *x);

static inline Param *param_of(Var *parameter)
{
    return (Param *)parameter;
}
