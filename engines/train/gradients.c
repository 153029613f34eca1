#include "engines/train/gradients.h"

#include <math.h>
#include <stdlib.h>

#include "engines/models/flat.h"
#include "engines/models/weights/segment.h"

struct Gradients {
    const Model *model;
    Tensor sums;
    Tensor mask; /* With LoRA: 0 between the blocks of a B, where it must not learn. */
    Tensor squared_norm;
    bool is_reduced; /* A loss has ended since the last step. */
    Transfer last;

    /* From ZeRO-2 on the sums are sharded, and the backward writes here. */
    Tensor passing;
    struct {
        int unit;
        Transfer arrival;
    } reducing[2];
};

enum { NO_UNIT = -1 };

static Status ones(void *context UNUSED, size_t first UNUSED, size_t count, float *values,
                   Error *err UNUSED)
{
    for (size_t i = 0; i < count; i++)
        values[i] = 1;
    return OK;
}

static Status create_mask(Gradients *g, Error *err)
{
    const Model *model = g->model;
    g->mask = flat_mirror_shape(model, F32, 1);
    TRY(device_allocate(model->device, &g->mask, err));
    Model mask = model_with_values(model, g->mask);
    for (size_t i = 0; i < model->n_params && g->mask.data; i++) {
        const Param *param = model->params[i];
        for (int s = 0; s < param->n_segments && !param->frozen; s++)
            TRY(segment_import(&mask, param, &param->segments[s], ones, NULL, err));
    }
    return OK;
}

Status gradients_create(Gradients **out, Model *model, Error *err)
{
    Gradients *g = *out = NEW(Gradients, 1);
    *g = (Gradients){model, flat_mirror_shape(model, F32, 2), .reducing = {{NO_UNIT}, {NO_UNIT}}};
    TRY(device_allocate(model->device, &g->sums, err));
    if (!flat_is_whole(model, false, g->sums)) {
        g->passing.size = flat_passing_size(model, false);
        TRY(device_allocate_scratch(model->device, &g->passing, err));
    }
    for (size_t i = 0; i < model->n_params; i++) {
        Param *param = model->params[i];
        param->var.needs_grad = param->is_held && !param->frozen;
        if (param->var.needs_grad)
            param->var.grad = g->passing.size ? param_passing_in(model, param, g->passing)
                                              : param_in(param, g->sums);
    }
    if (model->lora.rank)
        TRY(create_mask(g, err));
    g->squared_norm = tensor_shape(F64, 1, 1);
    return device_allocate(model->device, &g->squared_norm, err);
}

void gradients_destroy(Gradients *g)
{
    if (!g)
        return;
    Device *device = g->model->device;
    device_release(device, &g->sums);
    device_release(device, &g->mask);
    device_release(device, &g->squared_norm);
    device_release(device, &g->passing);
    free(g);
}

Tensor gradients_buffer(const Gradients *g)
{
    return g->sums;
}

static void zero_unwritten(const Model *model, Var *var)
{
    if (var->needs_grad && !var->grad_written)
        LAUNCH(model->device, zero, var->grad);
    var->grad_written = true;
}

static void reduce_whole(Gradients *g, int unit)
{
    const Model *model = g->model;
    const Group *replicas = unit_replicas(model, unit);
    Tensor whole = unit_in(model, false, unit, g->sums);
    if (replicas->size == 1 || !whole.size)
        return;
    for (size_t i = 0; i < model->n_params; i++)
        if (model->params[i]->unit == unit)
            zero_unwritten(model, &model->params[i]->var);
    g->last = model->mesh->layout.zero
                  ? group_reduce_scatter(replicas, group_own_part(replicas, whole), whole)
                  : group_all_reduce(replicas, whole);
}

/* Leaves each reduced element on one replica, so that reducing again does not count it twice. */
static void keep_own_part(const Gradients *g, int unit)
{
    const Model *model = g->model;
    const Group *replicas = unit_replicas(model, unit);
    Tensor whole = unit_in(model, false, unit, g->sums);
    size_t part = whole.size / (size_t)replicas->size, first = part * (size_t)replicas->rank;
    LAUNCH(model->device, zero, tensor_run(whole, 0, first));
    LAUNCH(model->device, zero, tensor_run(whole, first + part, whole.size - first - part));
}

static void clear_passing(const Gradients *g, int unit)
{
    const Model *model = g->model;
    LAUNCH(model->device, zero, unit_passing_in(model, false, unit, g->passing));
    for (size_t i = 0; i < model->n_params; i++)
        if (model->params[i]->unit == unit)
            model->params[i]->var.grad_written = false;
}

static void add_reduced(Gradients *g, int place)
{
    const Model *model = g->model;
    int unit = g->reducing[place].unit;
    if (unit == NO_UNIT)
        return;
    mesh_wait(model->mesh, g->reducing[place].arrival);
    LAUNCH(model->device, add, unit_part_in(model, false, unit, g->sums),
           group_own_part(&model->mesh->replicas, unit_passing_in(model, false, unit, g->passing)));
    g->reducing[place].unit = NO_UNIT;
}

static void reduce_passing(Gradients *g, int unit)
{
    const Group *replicas = &g->model->mesh->replicas;
    Tensor whole = unit_passing_in(g->model, false, unit, g->passing);
    if (!whole.size)
        return;
    add_reduced(g, unit % 2);
    g->reducing[unit % 2].unit = unit;
    g->reducing[unit % 2].arrival =
        group_reduce_scatter(replicas, group_own_part(replicas, whole), whole);
}

void gradients_begin(Gradients *g)
{
    const Model *model = g->model;
    if (g->passing.size && !g->is_reduced)
        LAUNCH(model->device, zero, g->sums);
    for (int unit = 0; unit < unit_count(model); unit++) {
        if (g->passing.size && !unit_is_block(model, unit))
            clear_passing(g, unit);
        else if (!g->passing.size && g->is_reduced && unit_replicas(model, unit)->size > 1)
            keep_own_part(g, unit);
    }
}

void gradients_at_edge(Gradients *g, int block, BlockEdge edge, bool is_last_pass)
{
    int unit = UNIT_FIRST_BLOCK + block;
    if (g->passing.size && edge == BEFORE_BACKWARD) {
        add_reduced(g, unit % 2);
        clear_passing(g, unit);
    } else if (g->passing.size && edge == AFTER_BACKWARD) {
        reduce_passing(g, unit);
    } else if (edge == AFTER_BACKWARD && is_last_pass) {
        if (block == g->model->shape.blocks - 1)
            reduce_whole(g, unit_end(g->model));
        reduce_whole(g, unit);
        if (unit_of_experts(g->model, block) != unit)
            reduce_whole(g, unit_of_experts(g->model, block));
    }
}

void gradients_end(Gradients *g)
{
    if (g->passing.size)
        reduce_passing(g, unit_end(g->model));
    for (int unit = 0; unit < UNIT_FIRST_BLOCK; unit++)
        (g->passing.size ? reduce_passing : reduce_whole)(g, unit);
    add_reduced(g, 0);
    add_reduced(g, 1);
    mesh_wait(g->model->mesh, g->last);
    g->is_reduced = true;
}

static Tensor own_gradient(const Gradients *g, const Param *param)
{
    return param->frozen ? (Tensor){0}
                         : param_run_in(g->model, param, g->sums, param_part(g->model, param));
}

/* Each copy of a parameter has the gradient of the rows, heads or stage of its own rank. */
static void sum_copies(const Gradients *g)
{
    const Model *model = g->model;
    const Mesh *mesh = model->mesh;
    Transfer last = 0;
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *param = model->params[i];
        Tensor own = own_gradient(g, param);
        if (own.size && &param->var == model->tokens && model_ties_head(model))
            last = group_all_reduce(&mesh->ends, own);
        else if (own.size && param->axis == SPLIT_NONE && mesh->tensor.size > 1)
            last = group_all_reduce(&mesh->tensor, own);
    }
    mesh_wait(mesh, last);
}

static bool counts_here(const Model *model, const Param *param)
{
    return param_is_first_copy(model, param) &&
           (model->mesh->layout.zero || unit_replicas(model, param->unit)->rank == 0);
}

static double norm_of_all(const Gradients *g)
{
    const Model *model = g->model;
    const Group *all = &model->mesh->all;
    LAUNCH(model->device, zero, g->squared_norm);
    if (all->size == 1)
        LAUNCH(model->device, add_squares, g->squared_norm, g->sums);
    for (size_t i = 0; i < model->n_params && all->size > 1; i++) {
        Tensor own = own_gradient(g, model->params[i]);
        if (own.size && counts_here(model, model->params[i]))
            LAUNCH(model->device, add_squares, g->squared_norm, own);
    }
    double own = 0, squared = 0;
    LAUNCH(model->device, download, &own, g->squared_norm);
    double *squares = group_collect(all, &own, sizeof own);
    for (int rank = 0; rank < all->size; rank++)
        squared += squares[rank];
    free(squares);
    return sqrt(squared);
}

double gradients_take(Gradients *g)
{
    const Model *model = g->model;
    if (g->passing.size && !g->is_reduced)
        LAUNCH(model->device, zero, g->sums);
    for (size_t i = 0; i < model->n_params && !g->passing.size; i++) {
        zero_unwritten(model, &model->params[i]->var);
        model->params[i]->var.grad_written = false;
    }
    g->is_reduced = false;
    sum_copies(g);
    for (int unit = 0; unit < unit_count(model) && g->mask.size; unit++)
        LAUNCH(model->device, multiply, unit_part_in(model, false, unit, g->sums), 1,
               unit_part_in(model, false, unit, g->mask));
    return norm_of_all(g);
}
