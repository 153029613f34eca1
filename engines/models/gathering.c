#include "engines/models/gathering.h"

#include <stdlib.h>

#include "engines/models/flat.h"

struct Gathering {
    Tensor passing[2]; /* Of the weights and of the base. */
    struct {
        int unit;
        Transfer arrival;
    } places[2];
};

Status gathering_reserve(Model *model, bool frozen, Error *err)
{
    if (flat_is_whole(model, frozen, frozen ? model->base : model->weights))
        return OK;
    if (!model->gathering)
        model->gathering = NEW(Gathering, 1);
    Tensor *passing = &model->gathering->passing[frozen];
    *passing = (Tensor){.size = flat_passing_size(model, frozen), .dtype = model->device->dtype};
    TRY(device_allocate_scratch(model->device, passing, err));
    for (size_t i = 0; i < model->n_params; i++)
        if (model->params[i]->frozen == frozen)
            model->params[i]->var.value = param_passing_in(model, model->params[i], *passing);
    return OK;
}

void gathering_release(Model *model)
{
    for (int frozen = 0; frozen < 2 && model->gathering; frozen++)
        device_release(model->device, &model->gathering->passing[frozen]);
    free(model->gathering);
}

static Transfer start(const Model *model, int unit)
{
    Transfer last = 0;
    for (int frozen = 0; frozen < 2; frozen++) {
        Tensor passing = model->gathering->passing[frozen];
        if (passing.size && model->flats[frozen].units[unit].count)
            last = group_all_gather(
                &model->mesh->replicas, unit_passing_in(model, frozen, unit, passing),
                unit_part_in(model, frozen, unit, frozen ? model->base : model->weights));
    }
    return last;
}

void gathering_begin(const Model *model)
{
    if (!model->gathering)
        return;
    for (int unit = 0; unit < unit_count(model); unit++)
        if (!unit_is_block(model, unit))
            mesh_wait(model->mesh, start(model, unit));
    model->gathering->places[0].unit = model->gathering->places[1].unit = -1;
}

static Transfer fetch(const Model *model, int unit)
{
    Gathering *g = model->gathering;
    if (g->places[unit % 2].unit != unit) {
        mesh_wait(model->mesh, g->places[unit % 2].arrival);
        g->places[unit % 2].unit = unit;
        g->places[unit % 2].arrival = start(model, unit);
    }
    return g->places[unit % 2].arrival;
}

void gathering_block(const Model *model, int block, int next)
{
    if (!model->gathering)
        return;
    Transfer arrival = fetch(model, UNIT_FIRST_BLOCK + block);
    if (unit_is_block(model, UNIT_FIRST_BLOCK + next))
        fetch(model, UNIT_FIRST_BLOCK + next);
    mesh_wait(model->mesh, arrival);
}
