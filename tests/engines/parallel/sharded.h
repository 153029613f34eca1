/* A model on all ranks, beside the same model whole on each. */
#pragma once

#include "engines/models/lora.h"
#include "engines/models/weights/segment.h"
#include "tests/engines/rig.h"
#include "tests/ranks.h"

/* No number of ranks divides the vocabulary, the MLP's width or the blocks. */
typedef struct {
    const char *family;
    bool tied;
    int vocabulary, blocks;
} Shape;

static inline const char *shape_folder(Shape s)
{
    bool is_gpt2 = string_is(s.family, "gpt2"), is_encoder = strstr(s.family, "bert");
    char *config = string_format(
        "{\"model_type\": \"%s\", \"vocab_size\": %d, \"eos_token_id\": 0, \"pad_token_id\": 1, "
        "\"initializer_range\": 0.1, \"max_position_embeddings\": 64, \"n_positions\": 64, "
        "\"num_hidden_layers\": %d, \"n_layer\": %d, \"hidden_size\": %d, \"n_embd\": 48, "
        "\"intermediate_size\": 37, \"n_inner\": 37, \"num_attention_heads\": %d, \"n_head\": 12, "
        "\"num_key_value_heads\": 12, \"head_dim\": 4, \"tie_word_embeddings\": %s, "
        "\"attention_bias\": true, \"mlp_bias\": true%s, \"architectures\": [%s]}",
        s.family, s.vocabulary, s.blocks, s.blocks, is_gpt2 || is_encoder ? 48 : 20,
        is_encoder ? 12 : 24, s.tied ? "true" : "false",
        is_encoder ? ", \"id2label\": {\"0\": \"a\", \"1\": \"b\", \"2\": \"c\"}" : "",
        !is_encoder                   ? ""
        : string_is(s.family, "bert") ? "\"BertForSequenceClassification\""
                                      : "\"RobertaForSequenceClassification\"");
    put_text("config.json", config);
    free(config);
    return scratch.text;
}

typedef struct {
    Shape shape;
    ModelUse use;
    bool trains, adapts, recomputes, offloads;
} Recipe;

static inline Status draw_values(void *key, size_t first, size_t count, float *values,
                                 Error *err UNUSED)
{
    for (size_t i = 0; i < count; i++)
        values[i] = 0.1F * random_normal(*(uint64_t *)key, first + i);
    return OK;
}

/* Biases, heads and LoRA's B too, which start as zeros and would hide faults. */
static inline void fill_at_random(Model *model)
{
    Error err;
    weights_randomize(model, 1);
    uint64_t key = 0;
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *p = model->params[i];
        bool is_zeros = p->kind == PARAM_BIAS || p->is_factor || &p->var == model->head.weight;
        for (int s = 0; s < p->n_segments && is_zeros; s++, key++)
            assert_ok(segment_import(model, p, &p->segments[s], draw_values, &key, &err));
    }
    model_round_master(model);
}

static inline Trainer sharded_begin(Device *device, const Mesh *mesh, Recipe r)
{
    Error err;
    Trainer t = {device};
    assert_ok(model_create_sharded(&t.model, device, mesh, shape_folder(r.shape), r.use, &err));
    if (r.adapts)
        assert_ok(lora_attach(t.model, &(LoraSettings){.rank = 3}, &err));
    assert_ok(model_allocate_base(t.model, &err));
    assert_ok((r.trains ? model_allocate_trainable : model_allocate)(t.model, &err));
    fill_at_random(t.model);
    /* With so large an eps, an update is a smooth function of the gradient. */
    OptimizerSettings settings = {true, 0.9, 0.95, 0.1, 0.1, 2, 0.5, r.offloads};
    if (r.trains) {
        assert_ok(optimizer_create(&t.optimizer, t.model, settings, &err));
        optimizer_start_average(t.optimizer);
    }
    RunnerLimits limits = {mesh->all.size > 1 ? 20 : 1000, MAX_LENGTH, 2, r.trains, r.recomputes};
    assert_ok(runner_create(&t.runner, t.model, limits, &err));
    return t;
}

static inline void sharded_end(Trainer *t)
{
    runner_destroy(t->runner);
    optimizer_destroy(t->optimizer);
    model_destroy(t->model);
}

static inline Mesh *join(Device *device, Parallel layout)
{
    Error err;
    Mesh *mesh;
    WorldSpec spec = ranks_spec();
    assert_ok(mesh_join(&mesh, ranks.collectives, device, layout, &spec, &err));
    return mesh;
}

static inline Model first_moments(const Trainer *t)
{
    return model_with_values(t->model, optimizer_state(t->optimizer)->mean);
}

typedef void Check(Device *, const Mesh *, uint64_t seed);

/* On those that have as many ranks as this run. */
static inline void on_layouts(const Parallel *layouts, size_t count, Check *check)
{
    Device *device = ranks_device();
    for (size_t i = 0; i < count; i++) {
        if (parallel_ranks(layouts[i]) != ranks.size)
            continue;
        Mesh *mesh = join(device, layouts[i]);
        check(device, mesh, i);
        mesh_destroy(mesh);
        assert_int_equal(device->allocated + device->offloaded, 0);
    }
    device_destroy(device);
}

/* Each tensor that trains, within `tolerance` of the largest element of any. */
static inline void assert_models_near(Model sharded, Model whole, double tolerance,
                                      const char *what)
{
    double largest = 0, worst = 0;
    const char *name = "";
    for (size_t i = 0; i < whole.n_params; i++) {
        const Param *a = sharded.params[i], *b = whole.params[i];
        for (int s = 0; s < b->n_segments && !b->frozen; s++) {
            size_t count = tensor_info_count(segment_info(b, &b->segments[s]));
            float *found = NEW(float, count), *wanted = NEW(float, count);
            segment_export(&sharded, a, &a->segments[s], segment_copy_out, found, NULL);
            segment_export(&whole, b, &b->segments[s], segment_copy_out, wanted, NULL);
            for (size_t j = 0; j < count; j++) {
                double off = isfinite(found[j]) ? fabs((double)found[j] - wanted[j]) : INFINITY;
                largest = fmax(largest, fabs((double)wanted[j]));
                name = off > worst ? b->segments[s].name : name;
                worst = fmax(worst, off);
            }
            free(found);
            free(wanted);
        }
    }
    if (!(largest > 0 && worst <= tolerance * largest))
        fail_msg("%s: %s is off by %.3g, and the largest is %.3g", what, name, worst, largest);
}
