#include "engines/train/optimizer.h"

#include <math.h>
#include <stdlib.h>

struct Optimizer {
    Model *model;
    OptimizerSettings settings;
    int steps;
    Tensor gradients, mean, variance; /* Each mirrors the weights. */
    Tensor squared_norm;
};

static Status allocate(Optimizer *optimizer, Error *err)
{
    const Model *model = optimizer->model;
    Tensor *mirrors[] = {&optimizer->gradients, &optimizer->mean, &optimizer->variance};
    for (size_t i = 0; i < (optimizer->settings.adam ? LENGTH(mirrors) : 1); i++) {
        *mirrors[i] = tensor_place(model->weights, NULL, 0);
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
    *optimizer = (Optimizer){model, settings};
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

double optimizer_step(Optimizer *optimizer, double lr)
{
    const Model *model = optimizer->model;
    const OptimizerSettings *s = &optimizer->settings;
    double norm = take_gradient_norm(optimizer);
    if (!isfinite(norm))
        return norm;
    Update update = {
        .lr = (float)lr,
        .gradient_scale = s->max_norm > 0 ? (float)fmin(1, s->max_norm / (norm + 1e-6)) : 1,
        .beta1 = s->beta1,
        .beta2 = s->beta2,
        .eps = s->eps,
        .step = ++optimizer->steps,
    };
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *param = model->params[i];
        update.weight_decay = param->kind == PARAM_MATRIX ? (float)s->weight_decay : 0;
        if (s->adam)
            LAUNCH(model->device, adamw, param->var.value, param->var.grad,
                   param_in(param, optimizer->mean), param_in(param, optimizer->variance), &update);
        else
            LAUNCH(model->device, sgd, param->var.value, param->var.grad, &update);
    }
    return norm;
}
