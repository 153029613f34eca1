/* A model family: how to read its config, its table of parameters, and its forward pass. */
#pragma once

#include "engines/models/model.h"
#include "engines/models/settings.h"

/* A batch on the device. */
typedef struct {
    const Model *model;
    Tensor ids, angles; /* Of this context rank's rows. Angles are rotary, if the model has any. */
    Tensor positions, types; /* Of this rank's own rows; the second if the model has token types. */
    Tensor outputs, own_outputs; /* The second counts in those, and is -1 for another rank's. */
    Attention attention;
    double attended_pairs;
    const Tensor *caches; /* One a block, or NULL. */
} Inputs;

struct Family {
    const char *model_type;
    const char *prefix; /* Of the body's tensor names; files may leave it out. */
    const char *language_model,
        *classifier;    /* Class names, or NULL; an encoder has no language model. */
    const char *unused; /* A module of the body that files may hold and nothing reads, or NULL. */
    void (*read)(Settings *, Architecture *);
    /* Optional: settles from the folder's weights, if it has any, what config.json leaves open. */
    Status (*inspect)(Architecture *, const char *folder, Error *err);
    void (*declare)(Model *);
    /* The forward pass: before the blocks, each block, and on to what the head takes. */
    /* A family with a `forward` of its own needs none of the three. */
    Var *(*forward)(Pass *, const Model *, const Packed *, const Tensor *caches);
    Var *(*embed)(Pass *, const Model *, const Inputs *);
    Var *(*block)(Pass *, const Model *, int index, Var *x, const Inputs *);
    Var *(*finish)(Pass *, const Model *, Var *x);
    /* An encoder's language model skips `finish`. These lead from the last block to what its head
     * and its order_head take. */
    Var *(*predict)(Pass *, const Model *, Var *x);
    Var *(*pool)(Pass *, const Model *, Var *x);
    const char *masked_model, *ordering_model; /* Its class names; the second has an order_head. */
    const char *tied_head; /* The stored name of that matrix, if not lm_head.weight. */
};

Status find_family(Architecture *shape, Error *err); /* By its config's model_type. */

extern const Family gpt2_family, llama_family, mistral_family, qwen2_family, qwen3_family,
    bert_family, distilbert_family, roberta_family, mixtral_family, qwen3_moe_family, t5_family;

typedef enum { MATRIX, NORM } LayerKind;

/* A module of the checkpoint, or up to three whose outputs are computed as one. */
typedef struct {
    LayerKind kind;
    struct {
        const char *name;
        int outputs;
        float deviation; /* Of random weights, if not the architecture's. */
    } parts[MAX_SEGMENTS];
    int inputs;
    bool bias;
    bool transposed; /* Stored as [inputs, outputs]. */
} LayerSpec;

Param *model_add_param(Model *model, Param *param); /* Takes it. */
/* `scope` goes before each part's name. */
Layer declare_layer(Model *model, const char *scope, LayerSpec spec);
Layer declare_norm(Model *model, const char *scope, const char *name, int width, bool bias);
Var *declare_table(Model *model, const char *scope, const char *name, int rows);
/* A decoder's lm_head or score. */
void declare_decoder_head(Model *model);

const Group *row_sharers(const Pass *pass); /* The ranks that each have some rows of x. */
Tensor upload_pages(Pass *pass, const Packed *batch);
Var *embed_tokens(Pass *pass, const Model *model, const Inputs *inputs);
/* Attention and its output projection, plus the residual. In the last block only the rows that
 * the head reads go on. */
Var *attention_sublayer(Pass *pass, const Model *model, int block, Var *qkv, Var *residual,
                        const Inputs *inputs);
bool keeps_only_outputs(const Pass *pass, const Model *model, int block);
/* The MLP's last layer, plus the residual. */
Var *mlp_output(Pass *pass, const Model *model, int block, Var *x, Var *residual);

/* Dropout, which only passes that record have. `block` is 0 for a place outside the blocks. */
void upload_dropout_keys(Pass *pass, const Model *model, const Packed *batch);
Tensor upload_keys_of_rows(Pass *pass, const Packed *batch, const int32_t *rows, int n);
bool drops(const Pass *pass, const Model *model, DropPlace place);
Dropout dropout_at(const Pass *pass, const Model *model, DropPlace place, int block, Tensor keys);
Dropout attention_dropout(const Pass *pass, const Model *model, int block, Tensor keys);
Var *drop(Pass *pass, const Model *model, DropPlace place, int block, Var *x); /* In place. */
/* residual + dropout(y), in y's place, where `drops` holds. */
Var *drop_and_add(Pass *pass, const Model *model, DropPlace place, int block, Var *y,
                  Var *residual);
/* residual + dropout(layer(x)). */
Var *project_and_add(Pass *pass, const Model *model, DropPlace place, int block, Var *x,
                     Layer layer, Var *residual);
