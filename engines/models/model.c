#include <stdlib.h>

#include "engines/models/flat.h"
#include "engines/models/heads.h"
#include "engines/models/weights/segment.h"

static Status read_shape(Model *model, const char *folder, ModelUse use, Error *err)
{
    TRY(architecture_read(&model->shape, folder, use, err));
    int widest = model->device->kernels->max_head_width;
    if (widest && model->shape.heads.width > widest)
        return bad_input(
            err, "%s: its attention heads are %d wide, and a GPU takes at most %d; set device=cpu",
            folder, model->shape.heads.width, widest);
    return OK;
}

Status model_create(Model **out, Device *device, const char *folder, ModelUse use, Error *err)
{
    return model_create_sharded(out, device, &MESH_ALONE, folder, use, err);
}

Status model_create_sharded(Model **out, Device *device, const Mesh *mesh, const char *folder,
                            ModelUse use, Error *err)
{
    return model_create_for_task(out, device, mesh, folder, use, &(Task){0}, err);
}

Status model_create_for_task(Model **out, Device *device, const Mesh *mesh, const char *folder,
                             ModelUse use, const Task *task, Error *err)
{
    Model *model = NEW(Model, 1);
    model->device = device;
    model->mesh = mesh;
    model->weights.dtype = model->base.dtype = device->dtype;
    Status status = read_shape(model, folder, use, err);
    if (status == OK)
        status = head_take_task(&model->shape, task, err);
    if (status) {
        model_destroy(model);
        return status;
    }
    model->blocks = NEW(Block, model->shape.blocks);
    model->shape.family->declare(model);
    head_mark_new(model);
    model_shard(model);
    flat_lay_out(model);
    *out = model;
    return OK;
}

void model_destroy(Model *model)
{
    if (!model)
        return;
    model_release(model);
    free(model->flats[0].units);
    free(model->flats[1].units);
    json_decref(model->lora.config);
    peft_close(&model->lora.saved);
    for (size_t i = 0; i < model->n_params; i++) {
        for (int s = 0; s < model->params[i]->n_segments; s++)
            free(model->params[i]->segments[s].name);
        free(model->params[i]);
    }
    free(model->params);
    for (int i = 0; model->blocks && i < model->shape.blocks; i++)
        experts_release(&model->blocks[i].experts);
    free(model->blocks);
    architecture_release(&model->shape);
    free(model);
}

void model_freeze(Model *model)
{
    assert(!model->base.size);
    for (size_t i = 0; i < model->n_params; i++) {
        Param *param = model->params[i];
        param->frozen = !model->shape.labels || &param->var != model->head.weight;
    }
    flat_lay_out(model);
}

static int64_t count_parameters(const Model *model, bool frozen)
{
    size_t count = 0;
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *param = model->params[i];
        for (int s = 0; s < param->n_segments && param->frozen == frozen; s++)
            count += tensor_info_count(segment_info(param, &param->segments[s]));
    }
    return (int64_t)count;
}

int64_t model_parameter_count(const Model *model)
{
    return count_parameters(model, true) + count_parameters(model, false);
}

int64_t model_unfrozen_count(const Model *model)
{
    return count_parameters(model, false);
}

void model_set_dropout(Model *model, double rate)
{
    for (int place = 0; place < N_DROP_PLACES; place++)
        model->dropout.at[place] = rate < 0 ? model->shape.dropout.at[place] : (float)rate;
}

bool model_has_dropout(const Model *model)
{
    for (int place = 0; place < N_DROP_PLACES; place++)
        if (model->dropout.at[place] > 0)
            return true;
    return false;
}

const char *model_overflow_advice(const Model *model)
{
    return model->weights.dtype == F16 ? "; many models overflow in fp16, so try precision=bf16"
                                       : "";
}
