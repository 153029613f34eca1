#include "engines/tensor/pass.h"

#include <stdlib.h>
#include <string.h>

PassSizes pass_measure(Device *device, const Mesh *mesh, void (*worst_case)(Pass *, void *),
                       void *context)
{
    Pass plan = {device_create_shapes(device->kernels, device->dtype), mesh};
    plan.device->planned_for = device;
    worst_case(&plan, context);
    PassSizes sizes = {plan.lasting.peak};
    for (int i = 0; i < SCRATCH_ARENAS; i++)
        sizes.scratch[i] = plan.scratch[i].peak;
    pass_release(&plan);
    device_destroy(plan.device);
    return sizes;
}

Status pass_reserve(Pass *pass, Device *device, const Mesh *mesh, PassSizes sizes,
                    const Pass *scratch_owner, Error *err)
{
    *pass = (Pass){device, mesh};
    TRY(arena_reserve(&pass->lasting, device, sizes.lasting, err));
    for (int i = 0; i < SCRATCH_ARENAS; i++)
        if (scratch_owner)
            pass->scratch[i] = arena_borrow(&scratch_owner->scratch[i]);
        else
            TRY(arena_reserve(&pass->scratch[i], device, sizes.scratch[i], err));
    return OK;
}

void pass_release(Pass *pass)
{
    if (!pass->device)
        return;
    arena_release(&pass->lasting, pass->device);
    for (int i = 0; i < SCRATCH_ARENAS; i++)
        arena_release(&pass->scratch[i], pass->device);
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
    pass->balance = NULL;
    pass->row_uses = (Tensor){0};
    memset(&pass->dropout_keys, 0, sizeof pass->dropout_keys);
    arena_rewind(&pass->lasting, 0);
    arena_rewind(&pass->scratch[0], 0);
    arena_rewind(&pass->scratch[1], 0);
}

static void switch_scratch(Pass *pass)
{
    pass->turn = !pass->turn;
    arena_rewind(&pass->scratch[pass->turn], 0);
}

static void show_edge(const Pass *pass, int block, BlockEdge edge)
{
    if (pass->watcher.call)
        pass->watcher.call(pass->watcher.context, block, edge);
}

static void enter_block(Pass *pass, const Node *node)
{
    show_edge(pass, node->block.index, BEFORE_BACKWARD);
}

/* Residual adds alias one gradient down the whole model, so it has to move at each edge. */
static void leave_block(Pass *pass, const Node *node)
{
    Tensor old = node->out->grad;
    switch_scratch(pass);
    node->out->grad = pass_scratch(pass, old);
    LAUNCH(pass->device, copy, node->out->grad, old);
    show_edge(pass, node->block.index, AFTER_BACKWARD);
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
    size_t n_nodes = pass->n_nodes;
    Arena kept = pass->lasting;
    pass->lasting = pass->scratch[REPLAY_ARENA];
    double useful_flops = pass->flops;
    Var *y = node->block.forward(pass, pass->block_context, node->block.index, node->in[0]);
    pass->flops = useful_flops;
    y->grad = node->out->grad;
    y->grad_written = true;
    run_tape_back_to(pass, n_nodes);
    arena_rewind(&pass->lasting, 0);
    pass->scratch[REPLAY_ARENA] = pass->lasting;
    pass->lasting = kept;
}

static Var *run_block(Pass *pass, BlockForward forward, int index, Var *x)
{
    switch_scratch(pass);
    pass_record(pass, (Node){.backward = leave_block, .out = x, .block.index = index});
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
                 Share blocks, Var *x)
{
    free(pass->block_context);
    pass->block_context = alloc_copy(context, 1, context_bytes);
    for (int i = blocks.first; i < blocks.first + blocks.count; i++) {
        show_edge(pass, i, BEFORE_FORWARD);
        x = run_block(pass, forward, i, x);
        pass_record(pass, (Node){.backward = enter_block, .out = x, .block.index = i});
    }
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

Var *pass_input(Pass *pass, Tensor value)
{
    Var *var = new_var(pass, (Tensor){0}, false);
    var->value = value;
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

Tensor pass_sole_gradient(Pass *pass, Var *var)
{
    Gradient gradient = pass_gradient(pass, var);
    assert(!gradient.accumulate);
    return gradient.tensor;
}

Tensor pass_gradient_to_add_to(Pass *pass, Var *var)
{
    Gradient gradient = pass_gradient(pass, var);
    if (gradient.tensor.size && !gradient.accumulate)
        LAUNCH(pass->device, zero, gradient.tensor);
    return gradient.tensor;
}
