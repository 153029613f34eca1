#include <math.h>
#include <stdlib.h>

#include "base/files.h"
#include "engines/models/heads.h"
#include "engines/models/peft.h"
#include "engines/store/layout.h"
#include "engines/store/locate.h"
#include "engines/text/tokenizer.h"

enum { MAX_BLOCKS = 4096, MAX_ATTENTION_WIDTH = 1 << 20 };

/* Small configs often keep a default id that lies outside their vocabulary. */
static int32_t token_id(const Architecture *shape, const json_t *value)
{
    double id = json_is_number(value) ? json_number_value(value) : -1;
    return id >= 0 && id < shape->vocabulary ? (int32_t)id : -1;
}

static void add_eos(Architecture *shape, const json_t *config)
{
    const json_t *ids = json_object_get(config, "eos_token_id");
    for (size_t i = 0; i < MAX(json_array_size(ids), 1); i++) {
        int32_t id = token_id(shape, json_is_array(ids) ? json_array_get(ids, i) : ids);
        if (id >= 0 && !tokens_contain(&shape->eos, id))
            tokens_push(&shape->eos, id);
    }
}

/* An adapter that holds a head makes its base a classifier. */
static void declare_labels(Architecture *shape, int labels)
{
    json_t *config = shape->config;
    json_object_set_new(config, "architectures", json_pack("[s]", shape->family->classifier));
    if ((int)json_object_size(json_object_get(config, "id2label")) == labels)
        return;
    json_object_del(config, "id2label");
    json_object_del(config, "label2id");
    json_object_set_new(config, "num_labels", json_integer(labels));
}

static Status read_config(Architecture *shape, ModelUse use, int adapter_labels, Error *err)
{
    TRY(find_family(shape, err));
    if (adapter_labels)
        declare_labels(shape, adapter_labels);
    Settings settings = {shape->config, err};
    setting_must_be_off(&settings, "quantization_config");
    setting_must_be_off(&settings, "pruned_heads");
    setting_must_be_off(&settings, "add_cross_attention");
    head_read(&settings, shape, use);
    shape->init_deviation = (float)setting_positive(&settings, "initializer_range", 0.02);
    shape->family->read(&settings, shape);
    if (shape->blocks > MAX_BLOCKS)
        settings_refuse(&settings, "more than %d layers", MAX_BLOCKS);
    if ((int64_t)shape->heads.queries * shape->heads.width > MAX_ATTENTION_WIDTH)
        settings_refuse(&settings, "attention is wider than %d", MAX_ATTENTION_WIDTH);
    if (shape->attention_scale == 0)
        shape->attention_scale = 1 / sqrtf((float)shape->heads.width);
    shape->pad = token_id(shape, json_object_get(shape->config, "pad_token_id"));
    add_eos(shape, shape->config);
    return settings.status;
}

/* A classifier reads the last token that is not the pad, so training settles which that is, by the
 * rule of TRL's RewardTrainer. An adapter has no config.json to keep it in, only its tokenizer. */
static Status take_pad_from_tokenizer(Architecture *shape, const char *folder, bool trains,
                                      Error *err)
{
    Tokenizer *tokenizer;
    TRY(tokenizer_load(&tokenizer, folder, err));
    int32_t choices[] = {tokenizer_pad(tokenizer), tokenizer_eos(tokenizer), shape->pad,
                         shape->eos.n ? shape->eos.ids[0] : -1};
    tokenizer_destroy(tokenizer);
    for (size_t i = 0; i < (trains ? LENGTH(choices) : 1); i++) {
        if (choices[i] >= 0 && choices[i] < shape->vocabulary) {
            shape->pad = choices[i];
            json_object_set_new(shape->config, "pad_token_id", json_integer(shape->pad));
            break;
        }
    }
    return OK;
}

static Status count_adapter_labels(const char *folder, int *labels, Error *err)
{
    Peft peft;
    Status status = peft_open(&peft, folder, err);
    *labels = status ? 0 : peft_labels(&peft);
    peft_close(&peft);
    return status;
}

Status architecture_read(Architecture *out, const char *folder, ModelUse use, Error *err)
{
    *out = (Architecture){0};
    int adapter_labels = 0;
    if (layout_is_adapter(folder))
        TRY(count_adapter_labels(folder, &adapter_labels, err));
    Path base;
    TRY(model_base_folder(folder, &base, err));
    Path path = path_join(base.text, "config.json");
    TRY(json_read_object(path.text, &out->config, err));
    if (read_config(out, use, adapter_labels, err))
        return error_wrap(BAD_INPUT, err, "%s", path.text);

    if (out->family->inspect)
        TRY(out->family->inspect(out, base.text, err));

    /* Only the end tokens: no sampling setting is inherited from a model folder. */
    path = path_join(base.text, "generation_config.json");
    if (is_file(path.text)) {
        json_t *generation;
        TRY(json_read_object(path.text, &generation, err));
        add_eos(out, generation);
        json_decref(generation);
    }
    bool trains =
        use == USE_AS_REWARD_MODEL || (use == USE_AS_NEW_CLASSIFIER && architecture_is_causal(out));
    bool settles_pad = trains ? layout_has_tokenizer(model_tokenizer_folder(folder).text)
                              : adapter_labels && layout_has_tokenizer(folder);
    return settles_pad ? take_pad_from_tokenizer(out, folder, trains, err) : OK;
}

void architecture_release(Architecture *shape)
{
    json_decref(shape->config);
    free(shape->frequencies);
    free(shape->distances.bucket_of[0]);
    free(shape->distances.bucket_of[1]);
    tokens_free(&shape->eos);
    *shape = (Architecture){0};
}

bool architecture_is_causal(const Architecture *shape)
{
    return shape->family->language_model != NULL;
}

const char *architecture_limit_note(const Architecture *shape)
{
    return shape->windowed ? " (its sliding_window, past which this version does not compute)" : "";
}

Status architecture_check_ids(const Architecture *shape, const Tokens *ids, Error *err)
{
    for (int i = 0; i < ids->n; i++)
        if (ids->ids[i] < 0 || ids->ids[i] >= shape->vocabulary)
            return bad_input(err, "token id %d is outside the model's vocabulary of %d",
                             ids->ids[i], shape->vocabulary);
    return OK;
}

Status architecture_find_label(const Architecture *shape, const char *label, int *index, Error *err)
{
    enum { SHOWN = 40 };
    *index = !label && shape->labels == 1 ? 0 : -1;
    Text known = {0};
    for (int i = 0; i < shape->labels; i++) {
        char number[16];
        snprintf(number, sizeof number, "%d", i);
        const char *name = json_member_string(json_object_get(shape->config, "id2label"), number);
        char unnamed[32]; /* transformers leaves these names out of config.json. */
        snprintf(unnamed, sizeof unnamed, "LABEL_%d", i);
        name = name ? name : unnamed;
        if (string_is(label, name) || (*index < 0 && string_is(label, number)))
            *index = i;
        if (i < SHOWN)
            text_appendf(&known, "%s%s", i ? ", " : "", name);
    }
    if (shape->labels > SHOWN)
        text_appendf(&known, " and %d more", shape->labels - SHOWN);
    if (*index < 0 && label)
        error_set(err, "the model has no label \"%s\"; it has %s", label, known.data);
    else if (*index < 0)
        error_set(err, "the model has several outputs; name one of %s", known.data);
    text_free(&known);
    return *index < 0 ? BAD_INPUT : OK;
}

/* A reader of the other form would silently use its default theta. */
static void write_both_rotary_forms(json_t *config)
{
    json_t *parameters = json_object_get(config, "rope_parameters");
    json_t *theta = json_object_get(parameters, "rope_theta");
    if (!theta || json_is_object(json_object_get(config, "rope_scaling")))
        return; /* The older form, which every version reads. */
    json_object_set(config, "rope_theta", theta);
    const char *type = json_member_string(parameters, "rope_type");
    if (type && !string_is(type, "default"))
        json_object_set(config, "rope_scaling", parameters);
}

json_t *architecture_export(const Architecture *shape)
{
    json_t *config = json_deep_copy(shape->config);
    head_export(shape, config);
    write_both_rotary_forms(config);
    return config;
}
