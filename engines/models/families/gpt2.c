/* GPT-2 (Radford et al. 2019). */
#include "engines/models/forward.h"

static void read(Settings *s, Architecture *a)
{
    a->vocabulary = setting_size(s, "vocab_size", 50257);
    a->width = setting_size(s, "n_embd", 768);
    a->blocks = setting_size(s, "n_layer", 12);
    a->mlp_width = setting_size(s, "n_inner", 4 * a->width);
    a->max_positions = setting_size(s, "n_positions", 1024);
    int heads = setting_size(s, "n_head", 12);
    a->heads = (Heads){heads, heads, setting_quotient(s, "n_embd", a->width, "n_head", heads)};
    a->norm_eps = (float)setting_positive(s, "layer_norm_epsilon", 1e-5);
    a->activation = setting_activation(s, "activation_function", "gelu_new");
    a->tied = setting_flag(s, "tie_word_embeddings", true);
    float *rates = a->dropout.at;
    rates[DROP_EMBEDDING] = setting_rate(s, "embd_pdrop", 0.1);
    rates[DROP_ATTENTION] = setting_rate(s, "attn_pdrop", 0.1);
    rates[DROP_ATTENTION_OUT] = rates[DROP_MLP_OUT] = setting_rate(s, "resid_pdrop", 0.1);
    if (!setting_flag(s, "scale_attn_weights", true))
        a->attention_scale = 1;
    setting_must_be_off(s, "scale_attn_by_inverse_layer_idx");
}

static Layer declare_conv(Model *m, const char *scope, const char *name, int outputs, int inputs)
{
    LayerSpec spec = {MATRIX, {{name, outputs}}, inputs, .bias = true, .transposed = true};
    return declare_layer(m, scope, spec);
}

static void declare(Model *m)
{
    int width = m->shape.width, mlp = m->shape.mlp_width;
    m->tokens = declare_table(m, "transformer.", "wte", m->shape.vocabulary);
    m->positions = declare_table(m, "transformer.", "wpe", m->shape.max_positions);
    for (int i = 0; i < m->shape.blocks; i++) {
        Block *b = &m->blocks[i];
        char scope[64];
        snprintf(scope, sizeof scope, "transformer.h.%d.", i);
        b->attention_norm = declare_norm(m, scope, "ln_1", width, true);
        b->qkv = declare_conv(m, scope, "attn.c_attn", 3 * width, width);
        b->attention_out = declare_conv(m, scope, "attn.c_proj", width, width);
        b->mlp_norm = declare_norm(m, scope, "ln_2", width, true);
        b->up = declare_conv(m, scope, "mlp.c_fc", mlp, width);
        b->down = declare_conv(m, scope, "mlp.c_proj", width, mlp);
    }
    m->final_norm = declare_norm(m, "transformer.", "ln_f", width, true);
    declare_decoder_head(m);
}

static Var *block(Pass *p, const Model *m, int i, Var *x, const Inputs *in)
{
    const Block *b = &m->blocks[i];
    float eps = m->shape.norm_eps;
    Var *qkv = linear(p, layer_norm(p, x, b->attention_norm, eps), b->qkv, NULL);
    x = attention_sublayer(p, m, i, qkv, x, in);
    Var *up = linear(p, layer_norm(p, x, b->mlp_norm, eps), b->up, NULL);
    return mlp_output(p, m, i, activate(p, up, m->shape.activation), x);
}

static Var *embed(Pass *p, const Model *m, const Inputs *in)
{
    Var *x = embed_tokens(p, m, in);
    add_gathered(p, x, m->positions, in->positions);
    return x;
}

static Var *finish(Pass *p, const Model *m, Var *x)
{
    return layer_norm(p, x, m->final_norm, m->shape.norm_eps);
}

const Family gpt2_family = {
    .model_type = "gpt2",
    .prefix = "transformer.",
    .language_model = "GPT2LMHeadModel",
    .classifier = "GPT2ForSequenceClassification",
    .read = read,
    .declare = declare,
    .embed = embed,
    .block = block,
    .finish = finish,
};
