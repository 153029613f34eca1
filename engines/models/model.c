#include <stdlib.h>

#include "engines/models/family.h"

enum { PARAM_ALIGNMENT = 256 };

Status model_create(Model **out, Device *device, const char *folder, ModelUse use, Error *err)
{
    Model *model = NEW(Model, 1);
    model->device = device;
    Status status = architecture_read(&model->shape, folder, use, err);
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
                           : tensor_shape(F32, 1, outputs);
    param->offset = tensor_bytes(model->weights);
    model->weights.size += ROUND_UP(param->var.value.size, PARAM_ALIGNMENT / sizeof(float));
    RESERVE(model->params, model->params_capacity, model->n_params + 1);
    model->params[model->n_params++] = param;
    return &param->var;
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
    return tensor_place(param->var.value, buffer.data, param->offset);
}

void model_borrow(Model *model, void *weights)
{
    assert(!model->owns_weights);
    model->weights.data = weights;
    for (size_t i = 0; i < model->n_params; i++)
        model->params[i]->var.value = param_in(model->params[i], model->weights);
}

Status model_allocate(Model *model, Error *err)
{
    TRY(device_allocate(model->device, &model->weights, err));
    model_borrow(model, model->weights.data);
    model->owns_weights = true;
    return OK;
}

int64_t model_parameter_count(const Model *model)
{
    int64_t count = 0;
    for (size_t i = 0; i < model->n_params; i++)
        count += (int64_t)model->params[i]->var.value.rows * model->params[i]->var.value.cols;
    return count;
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

Var *model_forward(Pass *pass, const Model *model, const Packed *batch, const Tensor *caches)
{
    const Architecture *shape = &model->shape;
    Inputs inputs = {.caches = caches};
    inputs.ids = upload_ids(pass, &batch->ids);
    inputs.positions = upload_ids(pass, &batch->positions);
    inputs.outputs = upload_ids(pass, &batch->outputs);
    inputs.attention = (Attention){.heads = shape->heads,
                                   .scale = shape->attention_scale,
                                   .causal = architecture_is_causal(shape),
                                   .longest = batch->longest};
    inputs.attention.pages = upload_ids(pass, &batch->pages);
    inputs.attention.spans =
        pass_upload(pass, tensor_shape(BYTES, batch->n_spans, sizeof(Span)), batch->spans);
    for (int i = 0; i < batch->n_spans && batch->spans; i++) {
        Span span = batch->spans[i];
        double own = inputs.attention.causal ? (span.length + 1) / 2.0 : span.length;
        inputs.attended_pairs += span.length * (span.past + own);
    }
    return shape->family->forward(pass, model, &inputs);
}
