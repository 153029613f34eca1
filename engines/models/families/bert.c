/* BERT (Devlin et al. 2019), RoBERTa (Liu et al. 2019) and DistilBERT (Sanh et al. 2019), as
 * classifiers and as masked language models. */
#include <math.h>

#include "engines/models/forward.h"

static void read_shared(Settings *s, Architecture *a, const char *width_key, const char *heads_key)
{
    a->vocabulary = setting_size(s, "vocab_size", 30522);
    a->max_positions = setting_size(s, "max_position_embeddings", 512);
    a->width = setting_size(s, width_key, 768);
    int heads = setting_size(s, heads_key, 12);
    a->heads = (Heads){heads, heads, setting_quotient(s, width_key, a->width, heads_key, heads)};
    a->tied = !a->labels;
    if (a->tied && !setting_flag(s, "tie_word_embeddings", true))
        settings_refuse(s, "tie_word_embeddings false is not supported in a masked language model");
}

static void read_bert(Settings *s, Architecture *a)
{
    read_shared(s, a, "hidden_size", "num_attention_heads");
    a->blocks = setting_size(s, "num_hidden_layers", 12);
    a->mlp_width = setting_size(s, "intermediate_size", 3072);
    a->token_types = setting_size(s, "type_vocab_size", 2);
    a->norm_eps = (float)setting_positive(s, "layer_norm_eps", 1e-12);
    a->activation = setting_activation(s, "hidden_act", "gelu");
    float *drop = a->dropout.at, hidden = setting_rate(s, "hidden_dropout_prob", 0.1);
    drop[DROP_EMBEDDING] = drop[DROP_ATTENTION_OUT] = drop[DROP_MLP_OUT] = hidden;
    drop[DROP_ATTENTION] = setting_rate(s, "attention_probs_dropout_prob", 0.1);
    drop[DROP_POOLED] = setting_rate(s, "classifier_dropout", hidden);
    setting_must_be_off(s, "is_decoder");
    const char *positions = setting_string(s, "position_embedding_type", "absolute");
    if (!string_is(positions, "absolute"))
        settings_refuse(s, "position_embedding_type \"%s\" is not supported", positions);
}

static void read_roberta(Settings *s, Architecture *a)
{
    read_bert(s, a);
    a->vocabulary = setting_size(s, "vocab_size", 50265);
    a->dropout.at[DROP_FINAL] = a->dropout.at[DROP_POOLED];
    const json_t *given = json_object_get(s->json, "pad_token_id");
    double pad = !given ? 1 : json_is_number(given) ? json_number_value(given) : -1;
    if (pad < 0 || pad != floor(pad) || pad >= a->vocabulary || pad + 1 >= a->max_positions) {
        settings_refuse(s, "pad_token_id must be a token id below max_position_embeddings - 1, "
                           "because positions start after it");
        return;
    }
    a->first_position = (int)pad + 1;
    a->max_positions -= a->first_position;
}

static void read_distilbert(Settings *s, Architecture *a)
{
    read_shared(s, a, "dim", "n_heads");
    a->blocks = setting_size(s, "n_layers", 6);
    a->mlp_width = setting_size(s, "hidden_dim", 3072);
    a->norm_eps = 1e-12F;
    a->activation = setting_activation(s, "activation", "gelu");
    float *drop = a->dropout.at;
    drop[DROP_EMBEDDING] = drop[DROP_MLP_OUT] = setting_rate(s, "dropout", 0.1);
    drop[DROP_ATTENTION] = setting_rate(s, "attention_dropout", 0.1);
    drop[DROP_POOLED] = setting_rate(s, "seq_classif_dropout", 0.2);
    if (a->trains_head) /* transformers would not train those. */
        setting_must_be_off(s, "sinusoidal_pos_embds");
}

typedef struct {
    const char *embeddings, *blocks, *query, *key, *value, *out, *attention_norm;
    const char *up, *down, *mlp_norm, *pooler, *head;
    const char *transform, *transform_norm, *vocabulary_bias;
} Names;

static Layer declare_dense(Model *m, const char *scope, const char *name, int outputs, int inputs)
{
    return declare_layer(m, scope, (LayerSpec){MATRIX, {{name, outputs}}, inputs, .bias = true});
}

static void declare_masked_head(Model *m, const Names *names)
{
    int width = m->shape.width;
    m->transform = declare_dense(m, "", names->transform, width, width);
    m->transform_norm = declare_norm(m, "", names->transform_norm, width, true);
    Param *bias = NEW(Param, 1);
    bias->kind = PARAM_BIAS;
    bias->segments[bias->n_segments++] =
        (Segment){string_copy(names->vocabulary_bias), m->shape.vocabulary, 1};
    m->head = (Layer){m->tokens, &model_add_param(m, bias)->var};
}

static void declare(Model *m, const Names *names)
{
    const Architecture *a = &m->shape;
    int width = a->width;
    LayerSpec qkv = {MATRIX,
                     {{names->query, width}, {names->key, width}, {names->value, width}},
                     width,
                     .bias = true};
    m->tokens = declare_table(m, names->embeddings, "word_embeddings", a->vocabulary);
    m->positions = declare_table(m, names->embeddings, "position_embeddings",
                                 a->first_position + a->max_positions);
    if (a->token_types)
        m->token_types =
            declare_table(m, names->embeddings, "token_type_embeddings", a->token_types);
    m->embedding_norm = declare_norm(m, names->embeddings, "LayerNorm", width, true);
    for (int i = 0; i < a->blocks; i++) {
        Block *b = &m->blocks[i];
        char scope[64];
        snprintf(scope, sizeof scope, "%s%d.", names->blocks, i);
        b->qkv = declare_layer(m, scope, qkv);
        b->attention_out = declare_dense(m, scope, names->out, width, width);
        b->attention_norm = declare_norm(m, scope, names->attention_norm, width, true);
        b->up = declare_dense(m, scope, names->up, a->mlp_width, width);
        b->down = declare_dense(m, scope, names->down, width, a->mlp_width);
        b->mlp_norm = declare_norm(m, scope, names->mlp_norm, width, true);
    }
    if (a->labels || a->orders_sentences)
        m->pooler = declare_dense(m, "", names->pooler, width, width);
    if (a->orders_sentences)
        m->order_head = declare_dense(m, "", "cls.seq_relationship", 2, width);
    if (a->labels)
        m->head = declare_dense(m, "", names->head, a->labels, width);
    else
        declare_masked_head(m, names);
}

static const Names BERT_NAMES = {.embeddings = "bert.embeddings.",
                                 .blocks = "bert.encoder.layer.",
                                 .query = "attention.self.query",
                                 .key = "attention.self.key",
                                 .value = "attention.self.value",
                                 .out = "attention.output.dense",
                                 .attention_norm = "attention.output.LayerNorm",
                                 .up = "intermediate.dense",
                                 .down = "output.dense",
                                 .mlp_norm = "output.LayerNorm",
                                 .pooler = "bert.pooler.dense",
                                 .head = "classifier",
                                 .transform = "cls.predictions.transform.dense",
                                 .transform_norm = "cls.predictions.transform.LayerNorm",
                                 .vocabulary_bias = "cls.predictions.bias"};

static void declare_bert(Model *m)
{
    declare(m, &BERT_NAMES);
}

static void declare_roberta(Model *m)
{
    Names names = BERT_NAMES;
    names.embeddings = "roberta.embeddings.";
    names.blocks = "roberta.encoder.layer.";
    names.pooler = "classifier.dense";
    names.head = "classifier.out_proj";
    names.transform = "lm_head.dense";
    names.transform_norm = "lm_head.layer_norm";
    names.vocabulary_bias = "lm_head.bias";
    declare(m, &names);
}

static void declare_distilbert(Model *m)
{
    declare(m, &(Names){.embeddings = "distilbert.embeddings.",
                        .blocks = "distilbert.transformer.layer.",
                        .query = "attention.q_lin",
                        .key = "attention.k_lin",
                        .value = "attention.v_lin",
                        .out = "attention.out_lin",
                        .attention_norm = "sa_layer_norm",
                        .up = "ffn.lin1",
                        .down = "ffn.lin2",
                        .mlp_norm = "output_layer_norm",
                        .pooler = "pre_classifier",
                        .head = "classifier",
                        .transform = "vocab_transform",
                        .transform_norm = "vocab_layer_norm",
                        .vocabulary_bias = "vocab_projector.bias"});
}

static Var *block(Pass *p, const Model *m, int i, Var *x, const Inputs *in)
{
    const Block *b = &m->blocks[i];
    float eps = m->shape.norm_eps;
    x = attention_sublayer(p, m, i, linear(p, x, b->qkv, NULL), x, in);
    x = layer_norm(p, x, b->attention_norm, eps);
    Var *up = activate(p, linear(p, x, b->up, NULL), m->shape.activation);
    return layer_norm(p, mlp_output(p, m, i, up, x), b->mlp_norm, eps);
}

static Var *embed(Pass *p, const Model *m, const Inputs *in)
{
    Var *x = embed_tokens(p, m, in);
    if (m->token_types)
        add_gathered(p, x, m->token_types, in->types);
    add_gathered(p, x, m->positions, in->positions);
    return layer_norm(p, x, m->embedding_norm, m->shape.norm_eps);
}

static Var *pool(Pass *p, const Model *m, Var *x)
{
    return activate(p, linear(p, x, m->pooler, NULL), TANH);
}

static Var *finish_bert(Pass *p, const Model *m, Var *x)
{
    return drop(p, m, DROP_POOLED, 0, pool(p, m, x));
}

static Var *finish_roberta(Pass *p, const Model *m, Var *x)
{
    return finish_bert(p, m, drop(p, m, DROP_FINAL, 0, x));
}

static Var *finish_distilbert(Pass *p, const Model *m, Var *x)
{
    return drop(p, m, DROP_POOLED, 0, activate(p, linear(p, x, m->pooler, NULL), RELU));
}

static Var *transform(Pass *p, const Model *m, Var *x, Activation activation)
{
    x = activate(p, linear(p, x, m->transform, NULL), activation);
    return layer_norm(p, x, m->transform_norm, m->shape.norm_eps);
}

static Var *predict(Pass *p, const Model *m, Var *x)
{
    return transform(p, m, x, m->shape.activation);
}

static Var *predict_roberta(Pass *p, const Model *m, Var *x)
{
    return transform(p, m, x, GELU_ERF);
}

const Family bert_family = {
    .model_type = "bert",
    .prefix = "bert.",
    .classifier = "BertForSequenceClassification",
    .read = read_bert,
    .declare = declare_bert,
    .embed = embed,
    .block = block,
    .finish = finish_bert,
    .predict = predict,
    .pool = pool,
    .masked_model = "BertForMaskedLM",
    .ordering_model = "BertForPreTraining",
    .tied_head = "cls.predictions.decoder.weight",
};

const Family roberta_family = {
    .model_type = "roberta",
    .prefix = "roberta.",
    .classifier = "RobertaForSequenceClassification",
    .unused = "pooler.dense.",
    .read = read_roberta,
    .declare = declare_roberta,
    .embed = embed,
    .block = block,
    .finish = finish_roberta,
    .predict = predict_roberta,
    .masked_model = "RobertaForMaskedLM",
    .tied_head = "lm_head.decoder.weight",
};

const Family distilbert_family = {
    .model_type = "distilbert",
    .prefix = "distilbert.",
    .classifier = "DistilBertForSequenceClassification",
    .read = read_distilbert,
    .declare = declare_distilbert,
    .embed = embed,
    .block = block,
    .finish = finish_distilbert,
    .predict = predict,
    .masked_model = "DistilBertForMaskedLM",
    .tied_head = "vocab_projector.weight",
};
