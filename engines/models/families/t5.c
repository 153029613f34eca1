/* T5 (Raffel et al. 2020), and its version 1.1, which Flan-T5 is: the config and the parameters. */
#include "engines/models/families/t5.h"

#include <math.h>
#include <stdlib.h>

#include "engines/models/families/sides.h"
#include "engines/store/layout.h"
#include "engines/store/safetensors.h"

enum { MAX_POSITIONS = 1 << 20, MAX_REACH = 4096 }; /* Only distances have parameters. */

static void read_mlp(Settings *s, Architecture *a)
{
    const char *kind = setting_string(s, "feed_forward_proj", "relu");
    a->mlp_width = setting_size(s, "d_ff", 2048);
    a->gated_mlp = setting_flag(s, "is_gated_act", starts_with(kind, "gated-"));
    const char *implied = string_is(kind, "gated-gelu") ? "gelu_new"
                          : starts_with(kind, "gated-") ? kind + sizeof "gated"
                                                        : kind;
    a->activation = setting_activation(s, "dense_act_fn", implied);
}

/* Near keys have a bucket each, and further ones share buckets that grow geometrically. The
 * arithmetic is in floats, since transformers' decides the edges. */
static int bucket_of(const Architecture *a, int side, int distance)
{
    int buckets = a->distances.buckets / (side == ENCODER ? 2 : 1), exact = buckets / 2;
    int first = side == ENCODER && distance > 0 ? buckets : 0;
    int away = side == ENCODER ? abs(distance) : MAX(-distance, 0);
    if (away < exact)
        return first + away;
    float share = logf((float)away / (float)exact) / (float)log((double)a->distances.reach / exact);
    return first + MIN(exact + (int)(share * (float)(buckets - exact)), buckets - 1);
}

static void read_distances(Settings *s, Architecture *a)
{
    int buckets = a->distances.buckets = setting_size(s, "relative_attention_num_buckets", 32);
    int reach = a->distances.reach = setting_size(s, "relative_attention_max_distance", 128);
    if (buckets < 4 || reach <= buckets / 2 || reach > MAX_REACH)
        settings_refuse(s,
                        "relative_attention_num_buckets must be at least 4, and "
                        "relative_attention_max_distance above half of that and at most %d",
                        MAX_REACH);
    for (int side = 0; side < 2 && s->status == OK; side++) {
        a->distances.bucket_of[side] = NEW(int32_t, 2 * reach + 1);
        for (int distance = -reach; distance <= reach; distance++)
            a->distances.bucket_of[side][reach + distance] = bucket_of(a, side, distance);
    }
}

/* T5 starts with the pad token, unless its config names another. */
static void read_start(Settings *s, Architecture *a)
{
    const json_t *id = json_object_get(s->json, "decoder_start_token_id");
    if (!json_is_number(id))
        id = json_object_get(s->json, "pad_token_id");
    double start = json_number_value(id);
    if (start < 0 || start >= a->vocabulary)
        settings_refuse(s, "decoder_start_token_id must be a token id");
    else
        a->decoder_start = (int32_t)start;
    /* Without it, transformers cannot generate from an export. */
    json_object_set_new(a->config, "decoder_start_token_id", json_integer(a->decoder_start));
}

static void read(Settings *s, Architecture *a)
{
    a->vocabulary = setting_size(s, "vocab_size", 32128);
    a->width = setting_size(s, "d_model", 512);
    a->encoder_blocks = setting_size(s, "num_layers", 6);
    a->blocks = a->encoder_blocks + setting_size(s, "num_decoder_layers", a->encoder_blocks);
    a->max_positions = MAX_POSITIONS;
    int heads = setting_size(s, "num_heads", 8);
    a->heads = (Heads){heads, heads, setting_size(s, "d_kv", 64)};
    a->attention_scale = 1;
    a->norm_eps = (float)setting_positive(s, "layer_norm_epsilon", 1e-6);
    a->init_deviation = (float)setting_positive(s, "initializer_factor", 1);
    a->tied = setting_flag(s, "tie_word_embeddings", true);
    if (setting_flag(s, "scale_decoder_outputs", a->tied))
        a->output_scale = (float)pow(a->width, -0.5);
    for (int place = 0; place < N_DROP_PLACES; place++)
        a->dropout.at[place] = setting_rate(s, "dropout_rate", 0.1);
    read_mlp(s, a);
    read_distances(s, a);
    read_start(s, a);
}

/* transformers 5 calls every T5 tied when it saves one, and keeps the head of one that is not. */
static Status inspect(Architecture *a, const char *folder, Error *err)
{
    bool has_weights = is_file(path_join(folder, WEIGHTS_FILE).text) ||
                       is_file(path_join(folder, WEIGHTS_INDEX).text);
    if (!a->tied || a->output_scale != 0 || !has_weights)
        return OK;
    Archive *archive;
    TRY(archive_open(&archive, folder, err));
    a->tied =
        archive_find(archive, "lm_head.weight") < 0 || archive_find(archive, "shared.weight") < 0;
    archive_close(archive);
    json_object_set_new(a->config, "tie_word_embeddings", json_boolean(a->tied));
    return OK;
}

/* Of random weights that take so many inputs. */
static float deviation(const Model *m, int inputs)
{
    return m->shape.init_deviation / sqrtf((float)inputs);
}

static LayerSpec matrix(const Model *m, const char *name, int outputs, int inputs)
{
    return (LayerSpec){MATRIX, {{name, outputs, deviation(m, inputs)}}, inputs};
}

/* The queries start smaller, in place of a scale on attention. */
static LayerSpec attention_inputs(const Model *m, bool queries, bool keys)
{
    const Architecture *a = &m->shape;
    int inner = a->heads.queries * a->heads.width, n = 0;
    LayerSpec spec = {MATRIX, .inputs = a->width};
    if (queries) {
        spec.parts[n] = matrix(m, "q", inner, a->width).parts[0];
        spec.parts[n++].deviation /= sqrtf((float)a->heads.width);
    }
    if (keys) {
        spec.parts[n++] = matrix(m, "k", inner, a->width).parts[0];
        spec.parts[n] = matrix(m, "v", inner, a->width).parts[0];
    }
    return spec;
}

typedef struct {
    char text[96];
} Scope;

static Scope scope_of(const Model *m, int block, int layer, const char *module)
{
    int encoder_blocks = m->shape.encoder_blocks;
    bool encodes = block < encoder_blocks;
    Scope scope;
    snprintf(scope.text, sizeof scope.text, "%s.block.%d.layer.%d.%s",
             encodes ? "encoder" : "decoder", encodes ? block : block - encoder_blocks, layer,
             module);
    return scope;
}

static Layer norm_of(Model *m, int block, int layer)
{
    return declare_norm(m, scope_of(m, block, layer, "").text, "layer_norm", m->shape.width, false);
}

static void declare_block(Model *m, int i)
{
    const Architecture *a = &m->shape;
    Block *b = &m->blocks[i];
    bool decodes = i >= a->encoder_blocks;
    LayerSpec out = matrix(m, "o", a->width, a->heads.queries * a->heads.width);
    Scope scope = scope_of(m, i, 0, "SelfAttention.");
    b->attention_norm = norm_of(m, i, 0);
    b->qkv = declare_layer(m, scope.text, attention_inputs(m, true, true));
    b->attention_out = declare_layer(m, scope.text, out);
    if (decodes) {
        scope = scope_of(m, i, 1, "EncDecAttention.");
        b->cross_norm = norm_of(m, i, 1);
        b->cross_query = declare_layer(m, scope.text, attention_inputs(m, true, false));
        b->cross_kv = declare_layer(m, scope.text, attention_inputs(m, false, true));
        b->cross_out = declare_layer(m, scope.text, out);
    }
    scope = scope_of(m, i, 1 + decodes, "DenseReluDense.");
    LayerSpec up = matrix(m, a->gated_mlp ? "wi_0" : "wi", a->mlp_width, a->width);
    if (a->gated_mlp)
        up.parts[1] = matrix(m, "wi_1", a->mlp_width, a->width).parts[0];
    b->mlp_norm = norm_of(m, i, 1 + decodes);
    b->up = declare_layer(m, scope.text, up);
    b->down = declare_layer(m, scope.text, matrix(m, "wo", a->width, a->mlp_width));
    if (i == a->encoder_blocks - 1)
        b->last_norm = declare_norm(m, "encoder.", "final_layer_norm", a->width, false);
}

static void declare(Model *m)
{
    const Architecture *a = &m->shape;
    m->tokens = declare_table(m, "", "shared", a->vocabulary);
    LayerSpec bias = {MATRIX,
                      {{"relative_attention_bias", a->distances.buckets, deviation(m, a->width)}},
                      a->heads.queries};
    for (int side = 0; side < 2; side++) {
        Scope scope = scope_of(m, side ? a->encoder_blocks : 0, 0, "SelfAttention.");
        m->distance_biases[side] = declare_layer(m, scope.text, bias).weight;
    }
    for (int i = 0; i < a->blocks; i++)
        declare_block(m, i);
    m->final_norm = declare_norm(m, "decoder.", "final_layer_norm", a->width, false);
    /* A head of its own has no output_scale to keep its first logits small. */
    m->head.weight =
        a->tied ? m->tokens
                : declare_layer(m, "", matrix(m, "lm_head", a->vocabulary, a->width)).weight;
}

const Family t5_family = {
    .model_type = "t5",
    .prefix = "",
    .language_model = "T5ForConditionalGeneration",
    .read = read,
    .inspect = inspect,
    .declare = declare,
    .forward = t5_forward,
};
