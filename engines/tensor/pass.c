#include "engines/tensor/pass.h"

#include <stdlib.h>

Status pass_plan(Pass *pass, Device *device, void (*worst_case)(Pass *, void *), void *context,
                 Error *err)
{
    Pass plan = {.device = device_create_shapes(device->kernels)};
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
}

void pass_begin(Pass *pass, bool recording)
{
    pass->recording = recording;
    pass->n_nodes = pass->n_vars = 0;
    pass->turn = 0;
    arena_reset(&pass->lasting);
    arena_reset(&pass->scratch[0]);
    arena_reset(&pass->scratch[1]);
}

static void switch_scratch(Pass *pass)
{
    pass->turn = !pass->turn;
    arena_reset(&pass->scratch[pass->turn]);
}

/* Residual adds alias one gradient down the whole model, so it has to move at each edge. */
static void leave_block(Pass *pass, const Node *node)
{
    Tensor old = node->out->grad;
    switch_scratch(pass);
    node->out->grad = pass_scratch(pass, old);
    LAUNCH(pass->device, copy, node->out->grad, old);
}

void pass_begin_block(Pass *pass, Var *x)
{
    switch_scratch(pass);
    pass_record(pass, (Node){.backward = leave_block, .out = x});
}

void pass_backward(Pass *pass)
{
    while (pass->n_nodes > 0) {
        const Node *node = &pass->tape[--pass->n_nodes];
        if (node->out->grad_written)
            node->backward(pass, node);
    }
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
    LAUNCH(pass->device, upload, tensor, host);
    return tensor;
}

Var *pass_var(Pass *pass, int rows, int cols)
{
    if (pass->n_vars == pass->n_vars_made) {
        RESERVE(pass->vars, pass->vars_capacity, pass->n_vars + 1);
        pass->vars[pass->n_vars_made++] = NEW(Var, 1);
    }
    Tensor shape = tensor_shape(F32, rows, cols);
    Var *var = pass->vars[pass->n_vars++];
    *var = (Var){.value = pass->recording ? pass_lasting(pass, shape) : pass_scratch(pass, shape),
                 .needs_grad = pass->recording};
    return var;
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
        var->grad = pass_scratch(pass, var->value);
    Gradient gradient = {var->grad, var->grad_written};
    var->grad_written = true;
    return gradient;
}
