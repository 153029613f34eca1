/* A model's memory. */
#include <stdlib.h>

#include "engines/models/flat.h"
#include "engines/models/gathering.h"
#include "engines/models/weights/rows.h"

Tensor model_exact_weights(const Model *model)
{
    return model->master.size ? model->master : model->weights;
}

void model_spread_update(const Model *model)
{
    const Mesh *mesh = model->mesh;
    if (!mesh->layout.zero || !flat_is_whole(model, false, model->weights))
        return;
    Transfer last = 0;
    for (int unit = 0; unit < unit_count(model); unit++)
        if (model->flats[false].units[unit].count && unit_replicas(model, unit)->size > 1)
            last = group_all_gather(unit_replicas(model, unit),
                                    unit_in(model, false, unit, model->weights),
                                    unit_part_in(model, false, unit, model->weights));
    mesh_wait(mesh, last);
}

void model_round_master(const Model *model)
{
    if (!model->master.size)
        return;
    for (int unit = 0; unit < unit_count(model); unit++)
        LAUNCH(model->device, copy, unit_part_in(model, false, unit, model->weights),
               unit_part_in(model, false, unit, model->master));
    model_spread_update(model);
}

Model model_with_values(const Model *model, Tensor values)
{
    Model view = *model;
    view.master = values;
    return view;
}

static void point_at(Model *model, bool frozen, void *data)
{
    Tensor *buffer = frozen ? &model->base : &model->weights;
    buffer->data = data;
    for (size_t i = 0; i < model->n_params && flat_is_whole(model, frozen, *buffer); i++)
        if (model->params[i]->frozen == frozen)
            model->params[i]->var.value = param_in(model->params[i], *buffer);
}

void model_borrow(Model *model, void *weights)
{
    assert(!model->owns_weights && flat_is_whole(model, false, model->weights));
    point_at(model, false, weights);
}

void model_borrow_base(Model *model, void *base)
{
    assert(!model->owns_base && flat_is_whole(model, true, model->base));
    point_at(model, true, base);
}

static Status allocate(Model *model, bool frozen, Error *err)
{
    Tensor *buffer = frozen ? &model->base : &model->weights;
    TRY(device_allocate(model->device, buffer, err));
    *(frozen ? &model->owns_base : &model->owns_weights) = true;
    point_at(model, frozen, buffer->data);
    if (model->mesh->layout.zero)
        TRY(rows_reserve_window(model, err));
    return gathering_reserve(model, frozen, err);
}

Status model_allocate_base(Model *model, Error *err)
{
    return allocate(model, true, err);
}

Status model_allocate(Model *model, Error *err)
{
    return allocate(model, false, err);
}

Status model_allocate_trainable(Model *model, Error *err)
{
    TRY(model_allocate(model, err));
    return model_allocate_master(model, err);
}

Status model_allocate_master(Model *model, Error *err)
{
    if (model->weights.dtype == F32)
        return OK;
    model->master = flat_mirror_shape(model, F32, 1);
    return device_allocate(model->device, &model->master, err);
}

void model_release(Model *model)
{
    if (model->owns_weights)
        device_release(model->device, &model->weights);
    if (model->owns_base)
        device_release(model->device, &model->base);
    device_release(model->device, &model->master);
    device_release(model->device, &model->window);
    gathering_release(model);
}
