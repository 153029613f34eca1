#include "engines/models/flat.h"

#include <stdlib.h>

enum { PARAM_ALIGNMENT = 64 }; /* In elements. */

/* The same on every tensor rank, so that ZeRO cuts their common parameters at the same places.
 * Where they hold different experts, each has as many, side by side. */
static size_t room_for(const Model *model, const Param *param)
{
    size_t size = param->kind == PARAM_MATRIX
                      ? device_packed_shape(model->device, param->most_rows, param->most_cols).size
                      : (size_t)param->most_rows;
    return param->is_held ? ROUND_UP(size, PARAM_ALIGNMENT) : 0;
}

/* What is left of the whole units that end at this offset, if ZeRO reaches `stage`. */
static size_t sharded_size(const Model *model, bool frozen, size_t whole, int stage)
{
    const Mesh *mesh = model->mesh;
    Extent end = model->flats[frozen].units[unit_end(model)];
    size_t common = MIN(whole, end.first + end.count);
    return mesh->layout.zero < stage ? whole
                                     : common / (size_t)mesh->replicas.size +
                                           (whole - common) / (size_t)mesh->expert_replicas.size;
}

static void lay_out(Model *model, bool frozen)
{
    Flat *flat = &model->flats[frozen];
    free(flat->units);
    *flat = (Flat){NEW(Extent, unit_count(model))};
    for (size_t i = 0; i < model->n_params; i++) {
        Param *param = model->params[i];
        if (param->frozen != frozen)
            continue;
        param->is_held = param_is_held(model, param);
        param->offset = flat->units[param->unit].count;
        flat->units[param->unit].count += room_for(model, param);
    }
    size_t multiple = PARAM_ALIGNMENT * (size_t)model->mesh->replicas.size;
    for (int unit = 0; unit < unit_count(model); unit++) {
        flat->units[unit] = (Extent){flat->size, ROUND_UP(flat->units[unit].count, multiple)};
        flat->size += flat->units[unit].count;
        if (unit_is_block(model, unit))
            flat->largest_block = MAX(flat->largest_block, flat->units[unit].count);
    }
    for (size_t i = 0; i < model->n_params; i++)
        if (model->params[i]->frozen == frozen)
            model->params[i]->offset += flat->units[model->params[i]->unit].first;
    (frozen ? &model->base : &model->weights)->size = sharded_size(model, frozen, flat->size, 3);
}

void flat_lay_out(Model *model)
{
    assert(!model->weights.data && !model->base.data);
    lay_out(model, false);
    lay_out(model, true);
}

Tensor flat_mirror_shape(const Model *model, DType dtype, int stage)
{
    return (Tensor){.size = sharded_size(model, false, model->flats[false].size, stage),
                    .dtype = dtype};
}

static size_t unpadded_size(const Model *model, int unit)
{
    size_t size = 0;
    for (size_t i = 0; i < model->n_params; i++)
        if (!model->params[i]->frozen && model->params[i]->unit == unit)
            size += room_for(model, model->params[i]);
    return size;
}

Tensor flat_unpadded_shape(const Model *model)
{
    Tensor shape = {.dtype = model->weights.dtype};
    for (int unit = 0; unit < unit_count(model); unit++)
        shape.size += unpadded_size(model, unit);
    return shape;
}

void flat_copy_unpadded(const Model *model, Tensor to)
{
    size_t first = 0;
    for (int unit = 0; unit < unit_count(model); unit++) {
        size_t size = unpadded_size(model, unit);
        if (size)
            LAUNCH(model->device, copy, tensor_run(to, first, size),
                   tensor_run(unit_in(model, false, unit, model->weights), 0, size));
        first += size;
    }
}

Tensor unit_in(const Model *model, bool frozen, int unit, Tensor buffer)
{
    Extent run = model->flats[frozen].units[unit];
    assert(flat_is_whole(model, frozen, buffer));
    return tensor_run(buffer, run.first, run.count);
}

/* As it would lie in a whole buffer. */
static Extent own_part(const Model *model, bool frozen, int unit)
{
    Extent run = model->flats[frozen].units[unit];
    const Group *replicas = unit_replicas(model, unit);
    size_t count = run.count / (size_t)(model->mesh->layout.zero ? replicas->size : 1);
    return (Extent){run.first + (count < run.count ? count * (size_t)replicas->rank : 0), count};
}

/* `run` counts as in a whole buffer. */
static Tensor find(const Model *model, bool frozen, int unit, Tensor buffer, Extent run)
{
    if (run.count && !flat_is_whole(model, frozen, buffer))
        run.first = sharded_size(model, frozen, model->flats[frozen].units[unit].first, 1) +
                    run.first - own_part(model, frozen, unit).first;
    return tensor_run(buffer, run.count ? run.first : 0, run.count);
}

Tensor unit_part_in(const Model *model, bool frozen, int unit, Tensor buffer)
{
    return find(model, frozen, unit, buffer, own_part(model, frozen, unit));
}

Extent param_part(const Model *model, const Param *param)
{
    Extent part = extent_overlap((Extent){param->offset, param->var.value.size},
                                 own_part(model, param->frozen, param->unit));
    return part.count ? (Extent){part.first - param->offset, part.count} : part;
}

Extent param_held_in(const Model *model, const Param *param, Tensor buffer)
{
    if (param->is_held && flat_is_whole(model, param->frozen, buffer))
        return (Extent){0, param->var.value.size};
    return param_part(model, param);
}

Tensor param_run_in(const Model *model, const Param *param, Tensor buffer, Extent run)
{
    return find(model, param->frozen, param->unit, buffer,
                (Extent){param->offset + run.first, run.count});
}

Tensor param_in(const Param *param, Tensor buffer)
{
    return tensor_place(tensor_retyped(param->var.value, buffer.dtype),
                        param->is_held ? buffer.data : NULL,
                        param->offset * dtype_bytes(buffer.dtype));
}

static size_t passing_start(const Model *model, bool frozen, int unit)
{
    const Flat *flat = &model->flats[frozen];
    size_t blocks = flat->units[UNIT_FIRST_BLOCK].first;
    if (unit < UNIT_FIRST_BLOCK)
        return flat->units[unit].first;
    return blocks + flat->largest_block * (size_t)(unit_is_block(model, unit) ? unit % 2 : 2);
}

size_t flat_passing_size(const Model *model, bool frozen)
{
    int end = unit_end(model);
    return passing_start(model, frozen, end) + model->flats[frozen].units[end].count;
}

Tensor unit_passing_in(const Model *model, bool frozen, int unit, Tensor passing)
{
    return tensor_run(passing, passing_start(model, frozen, unit),
                      model->flats[frozen].units[unit].count);
}

Tensor param_passing_in(const Model *model, const Param *param, Tensor passing)
{
    size_t within = param->offset - model->flats[param->frozen].units[param->unit].first;
    return tensor_place(tensor_retyped(param->var.value, passing.dtype),
                        unit_passing_in(model, param->frozen, param->unit, passing).data,
                        within * dtype_bytes(passing.dtype));
}
