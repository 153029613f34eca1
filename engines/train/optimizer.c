#include "engines/train/optimizer.h"

#include <math.h>
#include <stdlib.h>

#include "engines/models/flat.h"
#include "engines/models/weights/rows.h"
#include "engines/train/gradients.h"

/* The scale starts where PyTorch's does, but grows sooner, since these runs take few steps. */
enum { FIRST_LOSS_SCALE = 1 << 16, MAX_LOSS_SCALE = 1 << 24, STEPS_TO_GROW = 200 };
enum { STAGED_FLOATS = 1 << 22 };

struct Optimizer {
    Model *model;
    OptimizerSettings settings;
    OptimizerState state;
    Tensor staging[2]; /* For state that lies on the host. */
};

static Status mirror(const Optimizer *optimizer, bool wanted, Tensor *out, Error *err)
{
    Device *device = optimizer->model->device;
    if (!wanted)
        return OK;
    *out = flat_mirror_shape(optimizer->model, F32, 1);
    if (!optimizer->settings.on_host)
        return device_allocate(device, out, err);
    out->on_host = true;
    out->data = device->kernels->shapes_only ? NULL : NEW(float, out->size);
    device->offloaded += tensor_bytes(*out);
    return OK;
}

static void release_mirror(Device *device, Tensor *mirror)
{
    if (!mirror->on_host) {
        device_release(device, mirror);
        return;
    }
    device->offloaded -= tensor_bytes(*mirror);
    free(mirror->data);
}

static Status allocate(Optimizer *optimizer, Error *err)
{
    Model *model = optimizer->model;
    const OptimizerSettings *s = &optimizer->settings;
    TRY(gradients_create(&model->gradients, model, err));
    TRY(mirror(optimizer, s->adam, &optimizer->state.mean, err));
    TRY(mirror(optimizer, s->adam, &optimizer->state.variance, err));
    TRY(mirror(optimizer, s->ema > 0, &optimizer->state.average, err));
    for (size_t i = 0; i < LENGTH(optimizer->staging) && s->on_host; i++) {
        optimizer->staging[i].size = MIN(STAGED_FLOATS, model_exact_weights(model).size);
        TRY(device_allocate_scratch(model->device, &optimizer->staging[i], err));
    }
    return s->on_host ? rows_reserve_window(model, err) : OK;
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
    gradients_destroy(optimizer->model->gradients);
    optimizer->model->gradients = NULL;
    release_mirror(device, &optimizer->state.mean);
    release_mirror(device, &optimizer->state.variance);
    release_mirror(device, &optimizer->state.average);
    device_release(device, &optimizer->staging[0]);
    device_release(device, &optimizer->staging[1]);
    free(optimizer);
}

/* Where kernels find some state, until put_back. */
static Tensor bring(const Optimizer *optimizer, int place, Tensor state)
{
    if (!state.on_host)
        return state;
    Tensor staged = tensor_run(optimizer->staging[place], 0, state.size);
    move_run(optimizer->model->device, staged, state);
    return staged;
}

static void put_back(const Optimizer *optimizer, Tensor state, Tensor brought)
{
    if (state.on_host)
        move_run(optimizer->model->device, state, brought);
}

static size_t run_length(const Optimizer *optimizer, size_t remaining)
{
    return optimizer->settings.on_host ? MIN(remaining, optimizer->staging[0].size) : remaining;
}

static void update_run(const Optimizer *optimizer, const Param *param, Extent run, Update update)
{
    const Model *model = optimizer->model;
    Tensor exact = param_run_in(model, param, model_exact_weights(model), run);
    Tensor gradient = param_run_in(model, param, gradients_buffer(model->gradients), run);
    if (model->master.size)
        update.rounded = param_run_in(model, param, model->weights, run);
    if (!optimizer->settings.adam) {
        LAUNCH(model->device, sgd, exact, gradient, &update);
        return;
    }
    Tensor moments[] = {param_run_in(model, param, optimizer->state.mean, run),
                        param_run_in(model, param, optimizer->state.variance, run)};
    Tensor mean = bring(optimizer, 0, moments[0]), variance = bring(optimizer, 1, moments[1]);
    LAUNCH(model->device, adamw, exact, gradient, mean, variance, &update);
    put_back(optimizer, moments[0], mean);
    put_back(optimizer, moments[1], variance);
}

static void adapt_loss_scale(Optimizer *optimizer, bool overflowed)
{
    float *scale = &optimizer->model->loss_scale;
    if (!overflowed && ++optimizer->state.steps_at_scale < STEPS_TO_GROW)
        return;
    *scale = overflowed ? fmaxf(1, *scale / 2) : fminf(MAX_LOSS_SCALE, *scale * 2);
    optimizer->state.steps_at_scale = 0;
}

double optimizer_step(Optimizer *optimizer, double lr, double factors_lr)
{
    const Model *model = optimizer->model;
    const OptimizerSettings *s = &optimizer->settings;
    float loss_scale = model->loss_scale;
    double norm = gradients_take(model->gradients) / loss_scale;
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
        Extent part = param_part(model, param);
        for (size_t done = 0, n; done < part.count; done += n) {
            n = run_length(optimizer, part.count - done);
            update_run(optimizer, param, (Extent){part.first + done, n}, update);
        }
    }
    model_spread_update(model);
    return norm;
}

void optimizer_start_average(Optimizer *optimizer)
{
    const Model *model = optimizer->model;
    for (int unit = 0; unit < unit_count(model) && optimizer->state.average.size; unit++)
        move_run(model->device, unit_part_in(model, false, unit, optimizer->state.average),
                 unit_part_in(model, false, unit, model_exact_weights(model)));
}

void optimizer_update_average(Optimizer *optimizer)
{
    /* A step of SGD whose gradient is the average less the weights. */
    const Model *model = optimizer->model;
    Update update = {
        .lr = (float)(1 - optimizer->settings.ema), .weight_decay = 1, .gradient_scale = -1};
    for (int unit = 0; unit < unit_count(model) && optimizer->state.average.size; unit++) {
        Tensor average = unit_part_in(model, false, unit, optimizer->state.average);
        Tensor exact = unit_part_in(model, false, unit, model_exact_weights(model));
        for (size_t done = 0, n; done < average.size; done += n) {
            n = run_length(optimizer, average.size - done);
            Tensor brought = bring(optimizer, 0, tensor_run(average, done, n));
            LAUNCH(model->device, sgd, brought, tensor_run(exact, done, n), &update);
            put_back(optimizer, tensor_run(average, done, n), brought);
        }
    }
}

Tensor optimizer_average(const Optimizer *optimizer)
{
    return optimizer->state.average;
}

OptimizerState *optimizer_state(Optimizer *optimizer)
{
    return &optimizer->state;
}
