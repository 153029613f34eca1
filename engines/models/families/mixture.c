#include "engines/models/families/mixture.h"

#include "engines/models/sharding.h"
#include "engines/models/weights/segment.h"

/* transformers takes either name in both families. */
static int read_count(Settings *s, int fallback)
{
    int published = setting_size(s, "num_experts", setting_size(s, "num_local_experts", fallback));
    if (setting_size(s, "num_local_experts", published) != published)
        settings_refuse(s, "num_experts and num_local_experts differ; keep one of them");
    if (published > MAX_EXPERTS)
        settings_refuse(s, "%d experts in a block are too many; the limit is %d", published,
                        MAX_EXPERTS);
    return published;
}

static void read_routing(Settings *s, ExpertShape *e, int count, int chosen)
{
    e->count = read_count(s, count);
    e->chosen = setting_size(s, "num_experts_per_tok", chosen);
    if (e->chosen > MIN(e->count, MAX_CHOSEN_EXPERTS))
        settings_refuse(s, "num_experts_per_tok is %d, and may be at most %d", e->chosen,
                        MIN(e->count, MAX_CHOSEN_EXPERTS));
    const json_t *coef = json_object_get(s->json, "router_aux_loss_coef");
    if (!json_is_number(coef) || json_number_value(coef) != 0)
        e->balance_coef = (float)setting_positive(s, "router_aux_loss_coef", 0.001);
}

void mixture_read_mixtral(Settings *s, Architecture *a)
{
    a->experts = (ExpertShape){.width = a->mlp_width, .blocks = a->blocks, .renormalizes = true};
    read_routing(s, &a->experts, 8, 2);
    if (json_number_value(json_object_get(s->json, "router_jitter_noise")) != 0)
        settings_refuse(s, "router_jitter_noise is not supported; set it to 0, which changes only "
                           "training");
}

static bool is_sparse(const json_t *config, int block)
{
    const json_t *dense = json_object_get(config, "mlp_only_layers");
    for (size_t i = 0; i < json_array_size(dense); i++)
        if (json_number_value(json_array_get(dense, i)) == block)
            return false;
    int step = (int)json_number_value(json_object_get(config, "decoder_sparse_step"));
    return (block + 1) % MAX(step, 1) == 0;
}

void mixture_read_qwen3(Settings *s, Architecture *a)
{
    ExpertShape *e = &a->experts;
    read_routing(s, e, 128, 8);
    e->width = setting_size(s, "moe_intermediate_size", 768);
    e->renormalizes = setting_flag(s, "norm_topk_prob", false);
    setting_size(s, "decoder_sparse_step", 1);
    const json_t *dense = json_object_get(s->json, "mlp_only_layers");
    bool is_list = !dense || json_is_null(dense) || json_is_array(dense);
    for (size_t i = 0; i < json_array_size(dense); i++)
        is_list &= json_is_number(json_array_get(dense, i));
    if (!is_list)
        settings_refuse(s, "mlp_only_layers must be a list of block numbers");
    for (int block = 0; block < a->blocks && s->status == OK; block++)
        e->blocks += is_sparse(s->json, block);
    if (!e->blocks)
        *e = (ExpertShape){0};
}

bool block_has_experts(const Architecture *shape, int block)
{
    return shape->experts.blocks == shape->blocks ||
           (shape->experts.blocks && is_sparse(shape->config, block));
}

typedef struct {
    const char *module, *gate, *up, *down;
} Names;

static Var *declare_of_expert(Model *model, const char *scope, LayerSpec spec, int expert)
{
    Var *weight = declare_layer(model, scope, spec).weight;
    param_of(weight)->expert = expert;
    param_of(weight)->experts = model->shape.experts.count;
    return weight;
}

Experts declare_experts(Model *model, const char *scope)
{
    const Architecture *a = &model->shape;
    Names names = string_is(a->family->model_type, "mixtral")
                      ? (Names){"block_sparse_moe", "w1", "w3", "w2"}
                      : (Names){"mlp", "gate_proj", "up_proj", "down_proj"};
    int count = a->experts.count, width = a->experts.width;
    LayerSpec up = {MATRIX, {{names.gate, width}, {names.up, width}}, a->width};
    LayerSpec down = {MATRIX, {{names.down, a->width}}, width};
    char inner[128];
    snprintf(inner, sizeof inner, "%s%s.", scope, names.module);
    Experts experts = {
        {declare_table(model, inner, "gate", count)}, NEW(Var *, count), NEW(Var *, count)};
    for (int e = 0; e < count; e++) {
        snprintf(inner, sizeof inner, "%s%s.experts.%d.", scope, names.module, e);
        experts.up[e] = declare_of_expert(model, inner, up, e);
        experts.down[e] = declare_of_expert(model, inner, down, e);
    }
    return experts;
}

Stacked find_stacked(const Model *model, const Param *param, const Segment *segment)
{
    Stacked stacked = {.info = segment_info(param, segment)};
    int block = unit_block(model, param->unit), parts = param->n_segments;
    if (param->experts) {
        snprintf(stacked.name, sizeof stacked.name, "model.layers.%d.mlp.experts.%s", block,
                 parts == 2 ? "gate_up_proj" : "down_proj");
        stacked.first = tensor_info_count(stacked.info) *
                        (size_t)(param->expert * parts + (int)(segment - param->segments));
        stacked.info = (TensorInfo){
            NULL, 3, {param->experts, (int64_t)parts * segment->all_outputs, segment->all_inputs}};
    } else if (unit_is_block(model, param->unit) &&
               &param->var == model->blocks[block].experts.router.weight) {
        snprintf(stacked.name, sizeof stacked.name, "model.layers.%d.mlp.gate.weight", block);
    }
    return stacked;
}
