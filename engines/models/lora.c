#include "engines/models/lora.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "engines/models/family.h"
#include "engines/models/flat.h"
#include "engines/models/weights/segment.h"

/* Factors are padded to this with zeros, which get no gradient, so that GPUs can multiply them. */
enum { RANK_MULTIPLE = 8 };

static const char ALL_LINEAR[] = "all-linear";

static bool targets_all(const StringList *targets)
{
    return !targets->n || (targets->n == 1 && string_is(targets->items[0], ALL_LINEAR));
}

static bool names_module(const char *target, const char *weight)
{
    char *end = string_format(".%s.weight", target);
    bool named = ends_with(weight, end) || string_is(weight, end + 1);
    free(end);
    return named;
}

static bool is_target(const StringList *targets, const char *weight)
{
    for (int i = 0; i < targets->n; i++)
        if (names_module(targets->items[i], weight))
            return true;
    return targets_all(targets);
}

static void add_once(json_t *list, json_t *name)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (json_equal(json_array_get(list, i), name)) {
            json_decref(name);
            return;
        }
    }
    json_array_append_new(list, name);
}

enum { LAYERS_A_BLOCK = 7 };

/* NULL if it can take no factors. Where a model has experts, only its attention can. */
static Layer *linear_layer(const Model *model, int index)
{
    Block *b = &model->blocks[index / LAYERS_A_BLOCK];
    Layer *layer =
        (Layer *[]){&b->qkv, &b->attention_out, &b->cross_query, &b->cross_kv, &b->cross_out,
                    &b->up,  &b->down}[index % LAYERS_A_BLOCK];
    bool is_mlp = layer == &b->up || layer == &b->down;
    return layer->weight && !(is_mlp && model->shape.experts.count) ? layer : NULL;
}

/* The weights' names of every module that can take factors. */
static json_t *linear_weights(const Model *model)
{
    json_t *names = json_array();
    for (int i = 0; i < model->shape.blocks * LAYERS_A_BLOCK; i++) {
        const Layer *layer = linear_layer(model, i);
        const Param *param = layer ? param_of(layer->weight) : NULL;
        for (int s = 0; param && s < param->n_segments; s++)
            json_array_append_new(names, json_string(param->segments[s].name));
    }
    return names;
}

/* Such as q_proj, once each. */
static json_t *short_names(const json_t *weights)
{
    json_t *names = json_array();
    for (size_t i = 0; i < json_array_size(weights); i++) {
        const char *weight = json_string_value(json_array_get(weights, i));
        const char *end = strrchr(weight, '.'), *start = end;
        while (start[-1] != '.')
            start--;
        add_once(names, json_stringn(start, (size_t)(end - start)));
    }
    return names;
}

static Status check_target(const char *target, const json_t *weights, Error *err)
{
    for (size_t i = 0; i < json_array_size(weights); i++)
        if (names_module(target, json_string_value(json_array_get(weights, i))))
            return OK;
    json_t *names = short_names(weights);
    Text known = {0};
    for (size_t i = 0; i < json_array_size(names); i++)
        text_appendf(&known, "%s%s", i ? ", " : "", json_string_value(json_array_get(names, i)));
    error_set(err,
              "targets: %s is no linear layer of the model's blocks; give %s alone, or some of %s",
              target, ALL_LINEAR, known.data);
    text_free(&known);
    json_decref(names);
    return BAD_INPUT;
}

static Status check_agreement(const Peft *saved, const LoraSettings *s, const json_t *weights,
                              Error *err)
{
    const char *differs = s->rank && s->rank != saved->rank      ? "rank"
                          : s->alpha && s->alpha != saved->alpha ? "alpha"
                          : s->stabilized && !saved->stabilized  ? "rslora"
                                                                 : NULL;
    for (size_t i = 0; i < json_array_size(weights) && s->targets.n && !differs; i++) {
        const char *weight = json_string_value(json_array_get(weights, i));
        if (is_target(&s->targets, weight) != peft_adapts(saved, weight))
            differs = "targets";
    }
    if (differs)
        return bad_input(err, "%s differs from that of the adapter %s; leave it out", differs,
                         s->saved);
    return OK;
}

static json_t *new_config(const Model *model, const LoraSettings *s, const json_t *weights,
                          double alpha)
{
    json_t *modules = targets_all(&s->targets) ? short_names(weights) : json_array();
    for (int i = 0; i < s->targets.n && !targets_all(&s->targets); i++)
        add_once(modules, json_string(s->targets.items[i]));
    json_t *written_alpha = alpha == floor(alpha) && alpha < INT32_MAX
                                ? json_integer((json_int_t)alpha)
                                : json_real(alpha);
    return json_pack("{ss si so sb so sb ss sf}", "peft_type", "LORA", "r", s->rank, "lora_alpha",
                     written_alpha, "use_rslora", s->stabilized, "target_modules", modules,
                     "fan_in_fan_out", param_of(model->blocks[0].qkv.weight)->transposed, "bias",
                     "none", "lora_dropout", 0.0);
}

static Status settle(Model *model, const LoraSettings *s, const json_t *weights, Error *err)
{
    Lora *lora = &model->lora;
    for (int i = 0; i < s->targets.n && !targets_all(&s->targets); i++)
        TRY(check_target(s->targets.items[i], weights, err));
    if (!s->saved) {
        double alpha = s->alpha ? s->alpha : 2 * s->rank;
        lora->rank = s->rank;
        lora->scale = lora_scale(s->rank, alpha, s->stabilized);
        lora->config = new_config(model, s, weights, alpha);
        return OK;
    }
    TRY(peft_open(&lora->saved, s->saved, err));
    if (peft_labels(&lora->saved) && !model->shape.labels)
        return bad_input(
            err, "%s is a classifier's adapter, and this role needs a language model's", s->saved);
    TRY(check_agreement(&lora->saved, s, weights, err));
    lora->rank = lora->saved.rank;
    lora->scale = lora_scale(lora->rank, lora->saved.alpha, lora->saved.stabilized);
    lora->config = json_deep_copy(lora->saved.config);
    return OK;
}

static bool adapt_layer(Model *model, Layer *layer, const StringList *targets)
{
    const Lora *lora = &model->lora;
    Param *base = param_of(layer->weight), a = {.is_factor = true, .unit = base->unit}, b = a;
    /* Only the factor that meets the split side is split. */
    (base->axis == SPLIT_INPUTS ? &a : &b)->axis = base->axis;
    int stacked = 0;
    for (Segment *s = base->segments; s < base->segments + base->n_segments; s++) {
        if (!(lora->saved.archive ? peft_adapts(&lora->saved, s->name)
                                  : is_target(targets, s->name)))
            continue;
        a.segments[a.n_segments++] = (Segment){peft_factor_name(s->name, 'A'), lora->rank,
                                               s->all_inputs, stacked, lora->rank};
        b.segments[b.n_segments++] = (Segment){peft_factor_name(s->name, 'B'),
                                               s->all_outputs,
                                               lora->rank,
                                               s->first,
                                               s->outputs,
                                               stacked,
                                               lora->rank,
                                               s->stripes};
        stacked += lora->rank;
    }
    if (!stacked)
        return false;
    stacked = ROUND_UP(stacked, RANK_MULTIPLE);
    a.var.value = device_packed_shape(model->device, stacked, base->var.value.cols);
    b.var.value = device_packed_shape(model->device, base->var.value.rows, stacked);
    a.most_rows = b.most_cols = stacked;
    a.most_cols = base->most_cols;
    b.most_rows = base->most_rows;
    base->a = model_add_param(model, COPY(&a, 1));
    base->b = model_add_param(model, COPY(&b, 1));
    layer->a = &base->a->var;
    layer->b = &base->b->var;
    layer->scale = lora->scale;
    return true;
}

/* The same on every rank, so that all refuse together. */
static Status check_every_stage_trains(const Model *model, Error *err)
{
    Parallel layout = model->mesh->layout;
    for (int rank = 0; rank < layout.pipeline; rank++) {
        bool trains = false;
        for (size_t i = 0; i < model->n_params && !trains; i++)
            trains = !model->params[i]->frozen &&
                     unit_owner(model, layout, model->params[i]->unit) == rank;
        if (!trains)
            return bad_input(err,
                             "the adapter has no layer in the blocks of pipeline rank %d; adapt "
                             "more blocks, or take parallel.tensor or zero 3 for the pipeline",
                             rank);
    }
    return OK;
}

Status lora_attach(Model *model, const LoraSettings *settings, Error *err)
{
    json_t *weights = linear_weights(model);
    Status status = settle(model, settings, weights, err);
    json_decref(weights);
    TRY(status);
    model_freeze(model);
    bool adapted = false;
    for (int i = 0; i < model->shape.blocks * LAYERS_A_BLOCK; i++)
        if (linear_layer(model, i))
            adapted |= adapt_layer(model, linear_layer(model, i), &settings->targets);
    if (!adapted)
        return bad_input(err, "%s adapts no layer of this model; is it for another?",
                         settings->saved);
    flat_lay_out(model);
    return check_every_stage_trains(model, err);
}

typedef struct {
    uint64_t key;
    float bound;
} Uniform;

static Status draw(void *context, size_t first, size_t count, float *values, Error *err UNUSED)
{
    const Uniform *uniform = context;
    for (size_t i = 0; i < count; i++)
        values[i] = uniform->bound * (2 * random_uniform(uniform->key, first + i) - 1);
    return OK;
}

/* As PEFT does: uniform within 1 / sqrt(inputs). */
static void draw_factors(const Model *model, uint64_t seed)
{
    uint64_t key = random_key(seed, STREAM_WEIGHTS, -2), tensors = 0;
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *a = model->params[i]->a;
        for (int s = 0; a && s < a->n_segments; s++) {
            Uniform uniform = {random_bits(key, tensors++),
                               1 / sqrtf((float)a->segments[s].all_inputs)};
            segment_import(model, a, &a->segments[s], draw, &uniform, NULL);
        }
    }
}

static Status read_segment(Model *model, const Param *param, const Segment *segment, Error *err)
{
    Peft *saved = &model->lora.saved;
    TensorInfo info = segment_info(param, segment);
    int head = param->is_factor ? -1 : peft_replacement(saved, info.name);
    if (!param->is_factor && head < 0)
        return OK;
    float *values = NEW(float, tensor_info_count(info));
    Status status = param->is_factor ? peft_read_named(saved, info, values, err)
                                     : peft_read(saved, head, info, values, err);
    if (status == OK)
        segment_write(model, param, segment, values);
    free(values);
    return status;
}

static Status read_saved(Model *model, Error *err)
{
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *param = model->params[i];
        for (int s = 0; s < param->n_segments && !param->frozen; s++)
            TRY(read_segment(model, param, &param->segments[s], err));
    }
    return peft_check_used(&model->lora.saved, err);
}

Status lora_fill(Model *model, uint64_t seed, Error *err)
{
    if (model->lora.saved.archive)
        TRY(read_saved(model, err));
    else
        draw_factors(model, seed);
    model_round_master(model);
    return OK;
}
