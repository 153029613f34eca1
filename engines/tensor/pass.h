/* One forward pass, its memory, and the tape that runs it backward.
 *
 * A model's blocks take turns at two scratch arenas, so scratch outlives its own block by one.
 * Activations are scratch unless the tape records; their gradients always are. */
#pragma once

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
        struct {
            BlockForward forward;
            int index;
        } block;
    };
    double flops; /* Of the backward, where its shapes do not tell. */
};

struct Pass {
    Device *device;
    bool recording;
    bool recomputes; /* Keeps only each block's input, and runs the block again going backward. */
    void *block_context;
    double flops; /* Of products and attention, since the pass was made. */
    Arena lasting, scratch[2];
    int turn;
    Node *tape;
    Var **vars;
    size_t n_nodes, tape_capacity, n_vars, n_vars_made, vars_capacity;
};

/* Gives `pass` the memory that `worst_case` needs, by running it on a shape-only device. */
Status pass_plan(Pass *pass, Device *device, void (*worst_case)(Pass *, void *), void *context,
                 Error *err);
void pass_release(Pass *pass); /* Accepts a zeroed Pass. */

/* Ends the life of every tensor and Var that the pass has given out. */
void pass_begin(Pass *pass, bool recording);
/* Runs a model's blocks, once in a pass. It copies the context, which the backward may need. */
Var *pass_blocks(Pass *pass, BlockForward forward, const void *context, size_t context_bytes,
                 int count, Var *x);
/* Runs the tape from its end, once the caller has written the last output's gradient. */
void pass_backward(Pass *pass);

Tensor pass_scratch(Pass *pass, Tensor shape);
Tensor pass_lasting(Pass *pass, Tensor shape);
Tensor pass_upload(Pass *pass, Tensor shape, const void *host); /* Lasting. */

/* For ops. */
Var *pass_var(Pass *pass, int rows, int cols); /* Of the device's type, as all gradients are. */
Var *pass_typed_var(Pass *pass, DType dtype, int rows, int cols);
Var *pass_passing_var(Pass *pass, int rows, int cols); /* No backward reads its value. */
void pass_record(Pass *pass, Node node);
/* Where to write var's gradient; "none" if var is NULL or frozen. */
Gradient pass_gradient(Pass *pass, Var *var);

static inline Tensor value_of(const Var *var)
{
    return var ? var->value : (Tensor){0};
}
