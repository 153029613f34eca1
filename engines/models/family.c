#include "engines/models/family.h"

static const Family *const families[] = {
    &gpt2_family,    &llama_family,     &mistral_family,    &qwen2_family,
    &qwen3_family,   &bert_family,      &distilbert_family, &roberta_family,
    &mixtral_family, &qwen3_moe_family, &t5_family,
};

Status find_family(Architecture *shape, Error *err)
{
    const char *type = json_member_string(shape->config, "model_type");
    for (size_t i = 0; i < LENGTH(families); i++) {
        if (string_is(type, families[i]->model_type)) {
            shape->family = families[i];
            return OK;
        }
    }
    Text known = {0};
    for (size_t i = 0; i < LENGTH(families); i++)
        text_appendf(&known, "%s%s", i ? ", " : "", families[i]->model_type);
    if (type)
        error_set(err, "model_type \"%s\" is not supported; use %s", type, known.data);
    else
        error_set(err, "model_type is missing; it must be one of %s", known.data);
    text_free(&known);
    return BAD_INPUT;
}
