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
    /* transformers' class names, or NULL. An encoder has a masked model in place of a language
     * model, and its ordering model also has an order_head. */
    const char *language_model, *classifier, *masked_model, *ordering_model;
    const char *tied_head; /* The stored name of that matrix, if not lm_head.weight. */
    const char *unused; /* A module of the body that files may hold and nothing reads, or NULL. */
    void (*read)(Settings *, Architecture *);
    /* Optional: settles from the folder's weights, if it has any, what config.json leaves open. */
    Status (*inspect)(Architecture *, const char *folder, Error *err);
    void (*declare)(Model *);
    /* The forward pass: before the blocks, each block, and on to what the head takes. */
    Var *(*embed)(Pass *, const Model *, const Inputs *);
    Var *(*block)(Pass *, const Model *, int index, Var *x, const Inputs *);
    Var *(*finish)(Pass *, const Model *, Var *x);
    /* Optional: a whole forward pass, in place of those three. */
    Var *(*forward)(Pass *, const Model *, const Packed *, const Tensor *caches);
    /* An encoder's language model skips `finish`. These lead from the last block to what its head
     * and its order_head take. */
    Var *(*predict)(Pass *, const Model *, Var *x);
    Var *(*pool)(Pass *, const Model *, Var *x);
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
