/* One forward pass, its memory, and the tape that runs it backward.
 *
 * A model's blocks take turns at two scratch arenas, so scratch outlives its own block by one.
 * Activations are scratch unless the tape records; their gradients always are. */
#pragma once

#include "engines/parallel/mesh.h"
#include "engines/tensor/arena.h"

typedef struct {
    Tensor value, grad;
    bool needs_grad, grad_written;
} Var;

typedef struct Pass Pass;
typedef struct Node Node;

/* Of all activations, only x crosses into a block. */
typedef Var *(*BlockForward)(Pass *, const void *context, int index, Var *x);

struct Node {
    void (*backward)(Pass *, const Node *);
    Var *out, *in[4];
    Tensor saved;
    union {
        Norm norm;
        float factor;
        Activation activation;
        Attention attention;
        Dropout dropout;
        const Group *group;
        Share rows;
        bool renormalizes;
        struct {
            BlockForward forward;
            int index;
        } block;
    };
    double flops; /* Of the backward, where its shapes do not tell. */
};

typedef enum { BEFORE_FORWARD, BEFORE_BACKWARD, AFTER_BACKWARD } BlockEdge;

/* Where ZeRO gathers a block's weights, and its gradients are reduced. */
typedef struct {
    void (*call)(void *context, int block, BlockEdge edge); /* May be NULL. */
    void *context;
} EdgeWatcher;

/* The third holds the activations of a block that runs again. */
enum { REPLAY_ARENA = 2, SCRATCH_ARENAS };

struct Pass {
    Device *device;
    const Mesh *mesh;
    bool splits_rows; /* Between blocks each of the mesh's sequence ranks has its share of them. */
    EdgeWatcher watcher;
    bool recording;
    bool recomputes; /* Keeps only each block's input, and runs the block again going backward. */
    struct {
        Tensor all, own, outputs; /* Of all rows, this rank's, and its outputs. */
    } dropout_keys;               /* "None" in a pass without dropout. */
    struct Balance *balance;      /* NULL unless the load-balancing loss is taken. */
    Tensor row_uses;
    void *block_context;
    double flops; /* Of products and attention, since the pass was made. */
    Arena lasting, scratch[SCRATCH_ARENAS];
    int turn;
    Node *tape;
    Var **vars;
    size_t n_nodes, tape_capacity, n_vars, n_vars_made, vars_capacity;
};

typedef struct {
    size_t lasting, scratch[SCRATCH_ARENAS];
} PassSizes;

/* The memory that `worst_case` needs, from running it on a shape-only device. */
PassSizes pass_measure(Device *device, const Mesh *mesh, void (*worst_case)(Pass *, void *),
                       void *context);
/* Passes that take turns can share scratch, since none of it lasts from a forward to a later
 * backward. `scratch_owner` may be NULL, and must be released last. */
Status pass_reserve(Pass *pass, Device *device, const Mesh *mesh, PassSizes sizes,
                    const Pass *scratch_owner, Error *err);
void pass_release(Pass *pass); /* Accepts a zeroed Pass. */

/* Ends the life of every tensor and Var that the pass has given out. */
void pass_begin(Pass *pass, bool recording);
/* Runs a model's blocks, once in a pass. It copies the context, which the backward may need. */
Var *pass_blocks(Pass *pass, BlockForward forward, const void *context, size_t context_bytes,
                 Share blocks, Var *x);
/* Runs the tape from its end, once the caller has written the last output's gradient. */
void pass_backward(Pass *pass);

Tensor pass_scratch(Pass *pass, Tensor shape);
Tensor pass_lasting(Pass *pass, Tensor shape);
Tensor pass_upload(Pass *pass, Tensor shape, const void *host); /* Lasting. */
Var *pass_input(Pass *pass, Tensor value); /* Which the caller keeps until the backward. */

/* For ops. */
Var *pass_var(Pass *pass, int rows, int cols); /* Of the device's type, as all gradients are. */
Var *pass_typed_var(Pass *pass, DType dtype, int rows, int cols);
Var *pass_passing_var(Pass *pass, int rows, int cols); /* No backward reads its value. */
void pass_record(Pass *pass, Node node);
/* Where to write var's gradient; "none" if var is NULL or frozen. */
Gradient pass_gradient(Pass *pass, Var *var);
/* For kernels that cannot accumulate: their input has this one consumer. */
Tensor pass_sole_gradient(Pass *pass, Var *var);
/* For kernels that can only accumulate: zeros, unless it has been written. */
Tensor pass_gradient_to_add_to(Pass *pass, Var *var);

static inline Tensor value_of(const Var *var)
{
    return var ? var->value : (Tensor){0};
}
