/* The calls with which a family lists its parameters. */
#include "engines/models/family.h"

Param *model_add_param(Model *model, Param *param)
{
    RESERVE(model->params, model->params_capacity, model->n_params + 1);
    model->params[model->n_params++] = param;
    return param;
}

static Var *declare_param(Model *model, const char *scope, const LayerSpec *spec, ParamKind kind)
{
    Param *param = NEW(Param, 1);
    for (int i = 0; i < MAX_SEGMENTS && spec->parts[i].name; i++) {
        char *name = string_format("%s%s.%s", scope, spec->parts[i].name,
                                   kind == PARAM_BIAS ? "bias" : "weight");
        param->segments[param->n_segments++] =
            (Segment){name, spec->parts[i].outputs, kind == PARAM_MATRIX ? spec->inputs : 1,
                      .deviation = spec->parts[i].deviation};
    }
    param->kind = kind;
    param->transposed = kind == PARAM_MATRIX && spec->transposed;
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
