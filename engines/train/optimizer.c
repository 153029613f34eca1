#include "engines/train/optimizer.h"

#include <math.h>
#include <stdlib.h>

#include "engines/models/segment.h"

/* The scale starts where PyTorch's does, but grows sooner, since these runs take few steps. */
enum { FIRST_LOSS_SCALE = 1 << 16, MAX_LOSS_SCALE = 1 << 24, STEPS_TO_GROW = 200 };

struct Optimizer {
    Model *model;
    OptimizerSettings settings;
    OptimizerState state;
    Tensor gradients; /* Mirrors the weights. */
    Tensor mask;      /* With LoRA: 0 between the blocks of a B, where it must not learn. */
    Tensor squared_norm;
};

static Status ones(void *context UNUSED, size_t first UNUSED, size_t count, float *values,
                   Error *err UNUSED)
{
    for (size_t i = 0; i < count; i++)
        values[i] = 1;
    return OK;
}

static Status mirror(const Model *model, bool wanted, Tensor *out, Error *err)
{
    if (!wanted)
        return OK;
    *out = tensor_retyped(model->weights, F32);
    return device_allocate(model->device, out, err);
}

static Status allocate(Optimizer *optimizer, Error *err)
{
    const Model *model = optimizer->model;
    TRY(mirror(model, true, &optimizer->gradients, err));
    TRY(mirror(model, optimizer->settings.adam, &optimizer->state.mean, err));
    TRY(mirror(model, optimizer->settings.adam, &optimizer->state.variance, err));
    TRY(mirror(model, optimizer->settings.ema > 0, &optimizer->state.average, err));
    TRY(mirror(model, model->lora.rank, &optimizer->mask, err));
    Model mask = model_with_values(model, optimizer->mask);
    for (size_t i = 0; i < model->n_params; i++) {
        Param *param = model->params[i];
        if (param->frozen)
            continue;
        param->var.grad = param_in(param, optimizer->gradients);
        param->var.needs_grad = true;
        for (int s = 0; s < param->n_segments && optimizer->mask.data; s++)
            TRY(segment_import(&mask, param, &param->segments[s], ones, NULL, err));
    }
    optimizer->squared_norm = tensor_shape(F64, 1, 1);
    return device_allocate(model->device, &optimizer->squared_norm, err);
}

Status optimizer_create(Optimizer **out, Model *model, OptimizerSettings settings, Error *err)
{
    Optimizer *optimizer = NEW(Optimizer, 1);
    assert(model_exact_weights(model).dtype == F32);
    *optimizer = (Optimizer){model, settings};
    model->loss_scale = model->weights.dtype == F16 ? FIRST_LOSS_SCALE : 1;
    Status status = allocate(optimizer, err);
    if (status)
        optimizer_destroy(optimizer);
    else
        *out = optimizer;
    return status;
}

void optimizer_destroy(Optimizer *optimizer)
{
    if (!optimizer)
        return;
    Device *device = optimizer->model->device;
    device_release(device, &optimizer->gradients);
    device_release(device, &optimizer->state.mean);
    device_release(device, &optimizer->state.variance);
    device_release(device, &optimizer->state.average);
    device_release(device, &optimizer->mask);
    device_release(device, &optimizer->squared_norm);
    free(optimizer);
}

/* Also marks the gradients as spent, so that the next backward overwrites them. */
static double take_gradient_norm(Optimizer *optimizer)
{
    const Model *model = optimizer->model;
    for (size_t i = 0; i < model->n_params; i++) {
        Var *var = &model->params[i]->var;
        if (var->needs_grad && !var->grad_written)
            LAUNCH(model->device, zero, var->grad);
        var->grad_written = false;
    }
    if (optimizer->mask.size)
        LAUNCH(model->device, multiply, optimizer->gradients, 1, optimizer->mask);
    double squared = 0;
    LAUNCH(model->device, zero, optimizer->squared_norm);
    LAUNCH(model->device, add_squares, optimizer->squared_norm, optimizer->gradients);
    LAUNCH(model->device, download, &squared, optimizer->squared_norm);
    return sqrt(squared);
}

static void adapt_loss_scale(Optimizer *optimizer, bool overflowed)
{
    float *scale = &optimizer->model->loss_scale;
    if (!overflowed && ++optimizer->state.steps_at_scale < STEPS_TO_GROW)
        return;
    *scale = overflowed ? fmaxf(1, *scale / 2) : fminf(MAX_LOSS_SCALE, *scale * 2);
    optimizer->state.steps_at_scale = 0;
}

double optimizer_step_with(Optimizer *optimizer, double lr, double factors_lr)
{
    const Model *model = optimizer->model;
    const OptimizerSettings *s = &optimizer->settings;
    float loss_scale = model->loss_scale;
    double norm = take_gradient_norm(optimizer) / loss_scale;
    if (model->weights.dtype == F16)
        adapt_loss_scale(optimizer, !isfinite(norm));
    if (!isfinite(norm))
        return norm;
    Update update = {
        .gradient_scale =
            (s->max_norm > 0 ? (float)fmin(1, s->max_norm / (norm + 1e-6)) : 1) / loss_scale,
        .beta1 = s->beta1,
        .beta2 = s->beta2,
        .eps = s->eps,
        .step = ++optimizer->state.steps,
    };
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *param = model->params[i];
        if (param->frozen)
            continue;
        update.lr = (float)(param->is_factor ? factors_lr : lr);
        update.weight_decay = param->kind == PARAM_MATRIX ? (float)s->weight_decay : 0;
        Tensor exact = param_in(param, model_exact_weights(model));
        if (model->master.size)
            update.rounded = param->var.value;
        if (s->adam)
            LAUNCH(model->device, adamw, exact, param->var.grad,
                   param_in(param, optimizer->state.mean),
                   param_in(param, optimizer->state.variance), &update);
        else
            LAUNCH(model->device, sgd, exact, param->var.grad, &update);
    }
    return norm;
}

void optimizer_start_average(Optimizer *optimizer)
{
    const Model *model = optimizer->model;
    if (optimizer->state.average.size)
        LAUNCH(model->device, copy, optimizer->state.average, model_exact_weights(model));
}

void optimizer_update_average(Optimizer *optimizer)
{
    /* A step of SGD whose gradient is the average less the weights. */
    const Model *model = optimizer->model;
    Update update = {
        .lr = (float)(1 - optimizer->settings.ema), .weight_decay = 1, .gradient_scale = -1};
    if (optimizer->state.average.size)
        LAUNCH(model->device, sgd, optimizer->state.average, model_exact_weights(model), &update);
}

Tensor optimizer_average(const Optimizer *optimizer)
{
    return optimizer->state.average;
}

OptimizerState *optimizer_state(Optimizer *optimizer)
{
    return &optimizer->state;
}
