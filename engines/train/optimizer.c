#include "engines/train/optimizer.h"

#include <math.h>
#include <stdlib.h>

/* The scale starts where PyTorch's does, but grows sooner, since these runs take few steps. */
enum { FIRST_LOSS_SCALE = 1 << 16, MAX_LOSS_SCALE = 1 << 24, STEPS_TO_GROW = 200 };

struct Optimizer {
    Model *model;
    OptimizerSettings settings;
    int steps, steps_at_scale;
    Tensor gradients, mean, variance; /* Each mirrors the weights. */
    Tensor squared_norm;
};

static Status allocate(Optimizer *optimizer, Error *err)
{
    const Model *model = optimizer->model;
    Tensor *mirrors[] = {&optimizer->gradients, &optimizer->mean, &optimizer->variance};
    for (size_t i = 0; i < (optimizer->settings.adam ? LENGTH(mirrors) : 1); i++) {
        *mirrors[i] = tensor_retyped(model->weights, F32);
        TRY(device_allocate(model->device, mirrors[i], err));
    }
    for (size_t i = 0; i < model->n_params; i++) {
        model->params[i]->var.grad = param_in(model->params[i], optimizer->gradients);
        model->params[i]->var.needs_grad = true;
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
    device_release(device, &optimizer->mean);
    device_release(device, &optimizer->variance);
    device_release(device, &optimizer->squared_norm);
    free(optimizer);
}

/* Also marks the gradients as spent, so that the next backward overwrites them. */
static double take_gradient_norm(Optimizer *optimizer)
{
    const Model *model = optimizer->model;
    for (size_t i = 0; i < model->n_params; i++) {
        Var *var = &model->params[i]->var;
        if (!var->grad_written)
            LAUNCH(model->device, zero, var->grad);
        var->grad_written = false;
    }
    double squared = 0;
    LAUNCH(model->device, zero, optimizer->squared_norm);
    LAUNCH(model->device, add_squares, optimizer->squared_norm, optimizer->gradients);
    LAUNCH(model->device, download, &squared, optimizer->squared_norm);
    return sqrt(squared);
}

static void adapt_loss_scale(Optimizer *optimizer, bool overflowed)
{
    float *scale = &optimizer->model->loss_scale;
    if (!overflowed && ++optimizer->steps_at_scale < STEPS_TO_GROW)
        return;
    *scale = overflowed ? fmaxf(1, *scale / 2) : fminf(MAX_LOSS_SCALE, *scale * 2);
    optimizer->steps_at_scale = 0;
}

double optimizer_step(Optimizer *optimizer, double lr)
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
        .lr = (float)lr,
        .gradient_scale =
            (s->max_norm > 0 ? (float)fmin(1, s->max_norm / (norm + 1e-6)) : 1) / loss_scale,
        .beta1 = s->beta1,
        .beta2 = s->beta2,
        .eps = s->eps,
        .step = ++optimizer->steps,
    };
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *param = model->params[i];
        update.weight_decay = param->kind == PARAM_MATRIX ? (float)s->weight_decay : 0;
        Tensor exact = param_in(param, model_exact_weights(model));
        if (model->master.size)
            update.rounded = param->var.value;
        if (s->adam)
            LAUNCH(model->device, adamw, exact, param->var.grad, param_in(param, optimizer->mean),
                   param_in(param, optimizer->variance), &update);
        else
            LAUNCH(model->device, sgd, exact, param->var.grad, &update);
    }
    return norm;
}
