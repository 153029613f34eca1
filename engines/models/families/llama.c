/* Llama (Touvron et al. 2023), and Mistral, Qwen2 and Qwen3, which differ in windows, biases and
 * head norms. Mixtral and Qwen3-MoE have experts in place of the MLP. */
#include "engines/models/families/mixture.h"
#include "engines/models/families/rotary.h"
#include "engines/models/forward.h"
#include "engines/models/routing.h"

/* The keys whose defaults differ between these families. */
typedef struct {
    int max_positions, key_heads, head_width; /* 0: derived from the others. */
    double norm_eps, theta;                   /* 0: Llama's. */
} Defaults;

static float *read_frequencies(Settings *s, int head_width, double theta)
{
    json_t *config = json_copy((json_t *)s->json);
    if (theta && !json_object_get(config, "rope_theta"))
        json_object_set_new(config, "rope_theta", json_real(theta));
    Settings completed = {config, s->err, s->status};
    float *frequencies = rotary_frequencies(&completed, head_width);
    s->status = completed.status;
    json_decref(config);
    return frequencies;
}

static void read_shared(Settings *s, Architecture *a, Defaults defaults)
{
    a->vocabulary = setting_size(s, "vocab_size", REQUIRED);
    a->width = setting_size(s, "hidden_size", REQUIRED);
    a->blocks = setting_size(s, "num_hidden_layers", REQUIRED);
    a->mlp_width = setting_size(s, "intermediate_size", REQUIRED);
    a->max_positions = setting_size(s, "max_position_embeddings", defaults.max_positions);
    Heads *h = &a->heads;
    h->queries = setting_size(s, "num_attention_heads", REQUIRED);
    bool ungrouped = !defaults.key_heads || setting_is_null(s, "num_key_value_heads");
    h->keys = setting_size(s, "num_key_value_heads", ungrouped ? h->queries : defaults.key_heads);
    h->width = setting_size(s, "head_dim",
                            defaults.head_width ? defaults.head_width : a->width / h->queries);
    setting_quotient(s, "num_attention_heads", h->queries, "num_key_value_heads", h->keys);
    a->norm_eps =
        (float)setting_positive(s, "rms_norm_eps", defaults.norm_eps ? defaults.norm_eps : 1e-6);
    a->activation = setting_activation(s, "hidden_act", "silu");
    a->dropout.at[DROP_ATTENTION] = setting_rate(s, "attention_dropout", 0);
    a->tied = setting_flag(s, "tie_word_embeddings", false);
    a->qkv_bias = a->attention_out_bias = setting_flag(s, "attention_bias", false);
    a->frequencies = read_frequencies(s, h->width, defaults.theta);

    setting_must_be_off(s, "use_sliding_window");
    const json_t *types = json_object_get(s->json, "layer_types");
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        if (!string_is(type, "full_attention"))
            settings_refuse(s, "layer_types \"%s\" is not supported", type ? type : "");
    }
}

static void read_llama(Settings *s, Architecture *a)
{
    read_shared(s, a, (Defaults){.max_positions = 2048});
    a->mlp_bias = setting_flag(s, "mlp_bias", false);
}

/* A sequence that fits in the sliding window gets full attention, so the window is the limit. */
static void read_window(Settings *s, Architecture *a, int fallback)
{
    if (setting_is_null(s, "sliding_window"))
        return;
    int window = setting_size(s, "sliding_window", fallback);
    a->windowed = window < a->max_positions;
    a->max_positions = MIN(window, a->max_positions);
}

static void read_mistral(Settings *s, Architecture *a)
{
    read_shared(s, a, (Defaults){.max_positions = 131072, .key_heads = 8});
    a->qkv_bias = a->attention_out_bias = false;
    read_window(s, a, 4096);
}

static void read_mixtral(Settings *s, Architecture *a)
{
    read_shared(
        s, a, (Defaults){.max_positions = 131072, .key_heads = 8, .norm_eps = 1e-5, .theta = 1e6});
    a->qkv_bias = a->attention_out_bias = false;
    read_window(s, a, a->max_positions);
    mixture_read_mixtral(s, a);
}

static void read_qwen2(Settings *s, Architecture *a)
{
    read_shared(s, a, (Defaults){.max_positions = 32768, .key_heads = 32});
    a->qkv_bias = true;
    a->attention_out_bias = false;
}

static void read_qwen3(Settings *s, Architecture *a)
{
    read_shared(s, a, (Defaults){.max_positions = 32768, .key_heads = 32, .head_width = 128});
    a->head_norms = true;
}

static void read_qwen3_moe(Settings *s, Architecture *a)
{
    read_shared(s, a, (Defaults){.max_positions = 32768, .key_heads = 4});
    a->head_norms = true;
    mixture_read_qwen3(s, a);
}

static void declare(Model *m)
{
    const Architecture *a = &m->shape;
    int width = a->width, mlp = a->mlp_width;
    int queries = a->heads.queries * a->heads.width, keys = a->heads.keys * a->heads.width;
    LayerSpec qkv = {
        MATRIX,
        {{"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", keys}},
        width,
        a->qkv_bias};
    LayerSpec out = {MATRIX, {{"self_attn.o_proj", width}}, queries, a->attention_out_bias};
    LayerSpec up = {MATRIX, {{"mlp.gate_proj", mlp}, {"mlp.up_proj", mlp}}, width, a->mlp_bias};
    LayerSpec down = {MATRIX, {{"mlp.down_proj", width}}, mlp, a->mlp_bias};

    m->tokens = declare_table(m, "model.", "embed_tokens", a->vocabulary);
    for (int i = 0; i < a->blocks; i++) {
        Block *b = &m->blocks[i];
        char scope[64];
        snprintf(scope, sizeof scope, "model.layers.%d.", i);
        b->attention_norm = declare_norm(m, scope, "input_layernorm", width, false);
        b->qkv = declare_layer(m, scope, qkv);
        if (a->head_norms) {
            b->query_norm = declare_norm(m, scope, "self_attn.q_norm", a->heads.width, false);
            b->key_norm = declare_norm(m, scope, "self_attn.k_norm", a->heads.width, false);
        }
        b->attention_out = declare_layer(m, scope, out);
        b->mlp_norm = declare_norm(m, scope, "post_attention_layernorm", width, false);
        if (block_has_experts(a, i)) {
            b->experts = declare_experts(m, scope);
        } else {
            b->up = declare_layer(m, scope, up);
            b->down = declare_layer(m, scope, down);
        }
    }
    m->final_norm = declare_norm(m, "model.", "norm", width, false);
    declare_decoder_head(m);
}

static Var *block(Pass *p, const Model *m, int i, Var *x, const Inputs *in)
{
    const Block *b = &m->blocks[i];
    const Architecture *a = &m->shape;
    Var *qkv = linear(p, rms_norm(p, x, b->attention_norm, a->norm_eps), b->qkv, NULL);
    if (a->head_norms)
        qkv = head_norm(p, qkv, b->query_norm, b->key_norm, m->heads, a->norm_eps);
    rotate(p, qkv, in->angles, m->heads);
    x = attention_sublayer(p, m, i, qkv, x, in);
    Var *normed = rms_norm(p, x, b->mlp_norm, a->norm_eps);
    if (!b->experts.router.weight)
        return mlp_output(p, m, i, gate(p, linear(p, normed, b->up, NULL), a->activation), x);
    Dropout spec = own_rows_dropout(p, m, DROP_MLP_OUT, i);
    if (spec.rate == 0)
        return mixture_of_experts(p, m, &b->experts, normed, x);
    Var *y = mixture_of_experts(p, m, &b->experts, normed, NULL);
    dropout(p, y, spec, x);
    return y;
}

static Var *finish(Pass *p, const Model *m, Var *x)
{
    return rms_norm(p, x, m->final_norm, m->shape.norm_eps);
}

#define LLAMA_LIKE(type, class_prefix)                                                    \
    const Family type##_family = {.model_type = #type,                                    \
                                  .prefix = "model.",                                     \
                                  .language_model = class_prefix "ForCausalLM",           \
                                  .classifier = class_prefix "ForSequenceClassification", \
                                  .read = read_##type,                                    \
                                  .declare = declare,                                     \
                                  .embed = embed_tokens,                                  \
                                  .block = block,                                         \
                                  .finish = finish}

LLAMA_LIKE(llama, "Llama");
LLAMA_LIKE(mistral, "Mistral");
LLAMA_LIKE(qwen2, "Qwen2");
LLAMA_LIKE(qwen3, "Qwen3");
LLAMA_LIKE(mixtral, "Mixtral");
LLAMA_LIKE(qwen3_moe, "Qwen3Moe");
