#include "engines/tensor/pass.h"

#include <stdlib.h>

Status pass_plan(Pass *pass, Device *device, void (*worst_case)(Pass *, void *), void *context,
                 Error *err)
{
    Pass plan = {.device = device_create_shapes(device->kernels, device->dtype)};
    plan.device->planned_for = device;
    worst_case(&plan, context);
    size_t lasting = plan.lasting.peak, scratch[] = {plan.scratch[0].peak, plan.scratch[1].peak};
    pass_release(&plan);
    device_destroy(plan.device);

    *pass = (Pass){.device = device};
    TRY(arena_reserve(&pass->lasting, device, lasting, err));
    TRY(arena_reserve(&pass->scratch[0], device, scratch[0], err));
    return arena_reserve(&pass->scratch[1], device, scratch[1], err);
}

void pass_release(Pass *pass)
{
    if (!pass->device)
        return;
    arena_release(&pass->lasting, pass->device);
    arena_release(&pass->scratch[0], pass->device);
    arena_release(&pass->scratch[1], pass->device);
    for (size_t i = 0; i < pass->n_vars_made; i++)
        free(pass->vars[i]);
    free(pass->vars);
    free(pass->tape);
    free(pass->block_context);
}

void pass_begin(Pass *pass, bool recording)
{
    pass->recording = recording;
    pass->n_nodes = pass->n_vars = 0;
    pass->turn = 0;
    arena_rewind(&pass->lasting, 0);
    arena_rewind(&pass->scratch[0], 0);
    arena_rewind(&pass->scratch[1], 0);
}

static void switch_scratch(Pass *pass)
{
    pass->turn = !pass->turn;
    arena_rewind(&pass->scratch[pass->turn], 0);
}

/* Residual adds alias one gradient down the whole model, so it has to move at each edge. */
static void leave_block(Pass *pass, const Node *node)
{
    Tensor old = node->out->grad;
    switch_scratch(pass);
    node->out->grad = pass_scratch(pass, old);
    LAUNCH(pass->device, copy, node->out->grad, old);
}

static void run_tape_back_to(Pass *pass, size_t n_nodes)
{
    while (pass->n_nodes > n_nodes) {
        Node node = pass->tape[--pass->n_nodes]; /* A copy, since a replay extends the tape. */
        if (node.out->grad_written)
            node.backward(pass, &node);
    }
}

static void replay_block(Pass *pass, const Node *node)
{
    size_t n_nodes = pass->n_nodes, used = pass->lasting.used;
    double useful_flops = pass->flops;
    Var *y = node->block.forward(pass, pass->block_context, node->block.index, node->in[0]);
    pass->flops = useful_flops;
    y->grad = node->out->grad;
    y->grad_written = true;
    run_tape_back_to(pass, n_nodes);
    arena_rewind(&pass->lasting, used);
}

static Var *run_block(Pass *pass, BlockForward forward, int index, Var *x)
{
    switch_scratch(pass);
    pass_record(pass, (Node){.backward = leave_block, .out = x});
    if (!pass->recording || !pass->recomputes)
        return forward(pass, pass->block_context, index, x);
    pass->recording = false;
    Tensor y = forward(pass, pass->block_context, index, x)->value;
    pass->recording = true;
    Var *kept = pass_var(pass, y.rows, y.cols);
    LAUNCH(pass->device, copy, kept->value, y);
    pass_record(
        pass, (Node){.backward = replay_block, .out = kept, .in = {x}, .block = {forward, index}});
    return kept;
}

Var *pass_blocks(Pass *pass, BlockForward forward, const void *context, size_t context_bytes,
                 int count, Var *x)
{
    free(pass->block_context);
    pass->block_context = alloc_copy(context, 1, context_bytes);
    for (int i = 0; i < count; i++)
        x = run_block(pass, forward, i, x);
    return x;
}

void pass_backward(Pass *pass)
{
    run_tape_back_to(pass, 0);
}

Tensor pass_scratch(Pass *pass, Tensor shape)
{
    return arena_take(&pass->scratch[pass->turn], shape);
}

Tensor pass_lasting(Pass *pass, Tensor shape)
{
    return arena_take(&pass->lasting, shape);
}

Tensor pass_upload(Pass *pass, Tensor shape, const void *host)
{
    Tensor tensor = pass_lasting(pass, shape);
    device_upload(pass->device, tensor, host);
    return tensor;
}

static Var *new_var(Pass *pass, Tensor shape, bool lasts)
{
    if (pass->n_vars == pass->n_vars_made) {
        RESERVE(pass->vars, pass->vars_capacity, pass->n_vars + 1);
        pass->vars[pass->n_vars_made++] = NEW(Var, 1);
    }
    Var *var = pass->vars[pass->n_vars++];
    *var = (Var){.value = lasts ? pass_lasting(pass, shape) : pass_scratch(pass, shape),
                 .needs_grad = pass->recording};
    return var;
}

Var *pass_typed_var(Pass *pass, DType dtype, int rows, int cols)
{
    return new_var(pass, tensor_shape(dtype, rows, cols), pass->recording);
}

Var *pass_passing_var(Pass *pass, int rows, int cols)
{
    return new_var(pass, tensor_shape(pass->device->dtype, rows, cols), false);
}

Var *pass_var(Pass *pass, int rows, int cols)
{
    return pass_typed_var(pass, pass->device->dtype, rows, cols);
}

void pass_record(Pass *pass, Node node)
{
    if (!pass->recording)
        return;
    RESERVE(pass->tape, pass->tape_capacity, pass->n_nodes + 1);
    pass->tape[pass->n_nodes++] = node;
}

Gradient pass_gradient(Pass *pass, Var *var)
{
    if (!var || !var->needs_grad)
        return (Gradient){0};
    if (!var->grad.size)
        var->grad = pass_scratch(pass, tensor_retyped(var->value, pass->device->dtype));
    Gradient gradient = {var->grad, var->grad_written};
    var->grad_written = true;
    return gradient;
}
