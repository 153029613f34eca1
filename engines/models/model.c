#include <stdlib.h>

#include "engines/models/family.h"
#include "engines/models/segment.h"

enum { PARAM_ALIGNMENT = 64 }; /* In elements. */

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
    Model *model = NEW(Model, 1);
    model->device = device;
    model->mesh = mesh;
    model->weights.dtype = model->base.dtype = device->dtype;
    Status status = read_shape(model, folder, use, err);
    if (status) {
        model_destroy(model);
        return status;
    }
    model->blocks = NEW(Block, model->shape.blocks);
    model->shape.family->declare(model);
    *out = model;
    return OK;
}

void model_destroy(Model *model)
{
    if (!model)
        return;
    if (model->owns_weights)
        device_release(model->device, &model->weights);
    if (model->owns_base)
        device_release(model->device, &model->base);
    device_release(model->device, &model->master);
    json_decref(model->lora.config);
    peft_close(&model->lora.saved);
    for (size_t i = 0; i < model->n_params; i++) {
        for (int s = 0; s < model->params[i]->n_segments; s++)
            free(model->params[i]->segments[s].name);
        free(model->params[i]);
    }
    free(model->params);
    free(model->blocks);
    architecture_release(&model->shape);
    free(model);
}

static void place(Model *model, Param *param)
{
    Tensor *buffer = param->frozen ? &model->base : &model->weights;
    param->offset = buffer->size;
    buffer->size += ROUND_UP(param->var.value.size, PARAM_ALIGNMENT);
}

Param *model_add_param(Model *model, Param *param)
{
    place(model, param);
    RESERVE(model->params, model->params_capacity, model->n_params + 1);
    model->params[model->n_params++] = param;
    return param;
}

void model_freeze(Model *model)
{
    assert(!model->weights.data && !model->base.size);
    model->weights.size = 0;
    for (size_t i = 0; i < model->n_params; i++) {
        Param *param = model->params[i];
        param->frozen = !model->shape.labels || &param->var != model->head.weight;
        place(model, param);
    }
}

static Var *declare_param(Model *model, const char *scope, const LayerSpec *spec, ParamKind kind)
{
    Param *param = NEW(Param, 1);
    int outputs = 0;
    for (int i = 0; i < MAX_SEGMENTS && spec->parts[i].name; i++) {
        char *name = string_format("%s%s.%s", scope, spec->parts[i].name,
                                   kind == PARAM_BIAS ? "bias" : "weight");
        param->segments[param->n_segments++] = (Segment){name, outputs, spec->parts[i].outputs};
        outputs += spec->parts[i].outputs;
    }
    param->kind = kind;
    param->transposed = kind == PARAM_MATRIX && spec->transposed;
    param->var.value = kind == PARAM_MATRIX
                           ? device_packed_shape(model->device, outputs, spec->inputs)
                           : tensor_shape(model->device->dtype, 1, outputs);
    return &model_add_param(model, param)->var;
}

Layer declare_layer(Model *model, const char *scope, LayerSpec spec)
{
    Var *weight = declare_param(model, scope, &spec, spec.kind == NORM ? PARAM_GAIN : PARAM_MATRIX);
    return (Layer){weight, spec.bias ? declare_param(model, scope, &spec, PARAM_BIAS) : NULL};
}

Layer declare_norm(Model *model, const char *scope, const char *name, int width, bool bias)
{
    return declare_layer(model, scope, (LayerSpec){NORM, {{name, width}}, .bias = bias});
}

Var *declare_table(Model *model, const char *scope, const char *name, int rows)
{
    LayerSpec spec = {MATRIX, {{name, rows}}, model->shape.width};
    return declare_layer(model, scope, spec).weight;
}

void declare_decoder_head(Model *model)
{
    const Architecture *shape = &model->shape;
    model->head.weight = shape->labels ? declare_table(model, "", "score", shape->labels)
                         : shape->tied ? model->tokens
                                       : declare_table(model, "", "lm_head", shape->vocabulary);
}

Tensor param_in(const Param *param, Tensor buffer)
{
    return tensor_place(tensor_retyped(param->var.value, buffer.dtype), buffer.data,
                        param->offset * dtype_bytes(buffer.dtype));
}

Tensor model_exact_weights(const Model *model)
{
    return model->master.size ? model->master : model->weights;
}

void model_round_master(const Model *model)
{
    if (model->master.size)
        LAUNCH(model->device, copy, model->weights, model->master);
}

Model model_with_values(const Model *model, Tensor values)
{
    Model view = *model;
    view.master = values;
    return view;
}

static void point_at_buffers(Model *model)
{
    for (size_t i = 0; i < model->n_params; i++) {
        Param *param = model->params[i];
        param->var.value = param_in(param, param->frozen ? model->base : model->weights);
    }
}

void model_borrow(Model *model, void *weights)
{
    assert(!model->owns_weights);
    model->weights.data = weights;
    point_at_buffers(model);
}

void model_borrow_base(Model *model, void *base)
{
    assert(!model->owns_base);
    model->base.data = base;
    point_at_buffers(model);
}

Status model_allocate_base(Model *model, Error *err)
{
    TRY(device_allocate(model->device, &model->base, err));
    model_borrow_base(model, model->base.data);
    model->owns_base = true;
    return OK;
}

Status model_allocate(Model *model, Error *err)
{
    TRY(device_allocate(model->device, &model->weights, err));
    model_borrow(model, model->weights.data);
    model->owns_weights = true;
    return OK;
}

Status model_allocate_trainable(Model *model, Error *err)
{
    TRY(model_allocate(model, err));
    if (model->weights.dtype == F32)
        return OK;
    model->master = tensor_retyped(model->weights, F32);
    return device_allocate(model->device, &model->master, err);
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

const char *model_overflow_advice(const Model *model)
{
    return model->weights.dtype == F16 ? "; many models overflow in fp16, so try precision=bf16"
                                       : "";
}

static Var *one_block(Pass *pass, const void *context, int index, Var *x)
{
    const Inputs *inputs = context;
    return inputs->model->shape.family->block(pass, inputs->model, index, x, inputs);
}

Var *all_blocks(Pass *pass, Var *x, const Inputs *inputs)
{
    return pass_blocks(pass, one_block, inputs, sizeof *inputs, inputs->model->shape.blocks, x);
}

Var *attention_sublayer(Pass *pass, const Model *model, int block, Var *qkv, Var *residual,
                        const Inputs *inputs)
{
    Attention spec = inputs->attention;
    if (inputs->caches)
        spec.cache = inputs->caches[block];
    Var *mixed = attention(pass, qkv, &spec, inputs->attended_pairs);
    if (block == model->shape.blocks - 1) {
        mixed = gather(pass, mixed, inputs->outputs);
        residual = gather(pass, residual, inputs->outputs);
    }
    return linear(pass, mixed, model->blocks[block].attention_out, residual);
}

static Tensor upload_ids(Pass *pass, const Tokens *ids)
{
    return pass_upload(pass, tensor_shape(I32, ids->n, 1), ids->ids);
}

static Tensor upload_positions(Pass *pass, const Architecture *shape, const Packed *batch)
{
    if (!shape->first_position || !batch->spans)
        return upload_ids(pass, &batch->positions);
    Tokens positions = {0};
    int pad = shape->first_position - 1;
    for (int row = 0, last = pad; row < batch->ids.n; row++) {
        if (batch->positions.ids[row] == 0)
            last = pad;
        tokens_push(&positions, batch->ids.ids[row] == pad ? pad : ++last);
    }
    Tensor uploaded = upload_ids(pass, &positions);
    tokens_free(&positions);
    return uploaded;
}

static Tensor rotary_angles(Pass *pass, const Architecture *shape, Tensor positions)
{
    int width = shape->heads.width;
    Tensor frequencies = pass_upload(pass, tensor_shape(F32, 1, width / 2), shape->frequencies);
    Tensor angles = pass_lasting(pass, tensor_shape(F32, positions.rows, width));
    LAUNCH(pass->device, rotary_angles, angles, positions, frequencies);
    return angles;
}

Var *model_forward(Pass *pass, const Model *model, const Packed *batch, const Tensor *caches)
{
    const Architecture *shape = &model->shape;
    Inputs inputs = {.model = model, .caches = caches};
    inputs.ids = upload_ids(pass, &batch->ids);
    inputs.positions = upload_positions(pass, shape, batch);
    inputs.outputs = upload_ids(pass, &batch->outputs);
    if (shape->frequencies)
        inputs.angles = rotary_angles(pass, shape, inputs.positions);
    inputs.attention = (Attention){.heads = shape->heads,
                                   .scale = shape->attention_scale,
                                   .causal = architecture_is_causal(shape),
                                   .longest = batch->longest};
    inputs.attention.pages = pass_lasting(pass, tensor_shape(I32, batch->page_room, 1));
    device_upload(pass->device, tensor_rows(inputs.attention.pages, 0, batch->pages.n),
                  batch->pages.ids);
    inputs.attention.spans =
        pass_upload(pass, tensor_shape(BYTES, batch->n_spans, sizeof(Span)), batch->spans);
    for (int i = 0; i < batch->n_spans && batch->spans; i++) {
        Span span = batch->spans[i];
        double own = inputs.attention.causal ? (span.length + 1) / 2.0 : span.length;
        inputs.attended_pairs += span.length * (span.past + own);
    }
    return shape->family->forward(pass, model, &inputs);
}
