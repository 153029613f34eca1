#include "engines/text/post_processor.h"

#include "base/memory.h"
#include "engines/text/pipeline.h"

static Status push_id(Tokens *out, const json_t *id, int n_ids, Error *err)
{
    if (!is_count(id) || json_number_value(id) >= n_ids)
        return bad_input(err, "a special token needs an id from 0 to %d", n_ids - 1);
    tokens_push(out, (int32_t)json_number_value(id));
    return OK;
}

/* False unless the template is A, then B, among special tokens, and the token type rises at most
 * once, from 0 to 1, between the two. */
static bool read_pair_template(PairLayout *pair, const json_t *options, int n_ids)
{
    static const char *const names[] = {"A", "B", NULL};
    const json_t *items = option_get(options, "pair"),
                 *tokens = option_get(options, "special_tokens");
    Tokens *parts[] = {&pair->leading, &pair->middle, &pair->trailing};
    int n_texts = 0;
    Error ignored;
    pair->second_from = -1;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *text = option_get(json_array_get(items, i), "Sequence"),
                     *item = text ? text : option_get(json_array_get(items, i), "SpecialToken");
        const char *name = json_member_string(item, "id");
        int type = option_count(item, "type_id", 0);
        if (type == 1 && n_texts == 1 && pair->second_from < 0)
            pair->second_from = pair->middle.n;
        if (!name || type != (pair->second_from >= 0) || (text && !string_is(name, names[n_texts])))
            return false;
        n_texts += text != NULL;
        const json_t *ids = text ? NULL : option_get(option_get(tokens, name), "ids");
        if (!text && !json_is_array(ids))
            return false;
        for (size_t k = 0; k < json_array_size(ids); k++)
            if (push_id(parts[n_texts], json_array_get(ids, k), n_ids, &ignored))
                return false;
    }
    return n_texts == 2;
}

static Status read_template(PostProcessor *processor, const json_t *options, int n_ids, Error *err)
{
    const json_t *items = option_get(options, "single"),
                 *tokens = option_get(options, "special_tokens");
    int n_texts = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        if (string_is(json_member_string(option_get(item, "Sequence"), "id"), "A")) {
            n_texts++;
            continue;
        }
        const char *name = json_member_string(option_get(item, "SpecialToken"), "id");
        const json_t *ids = name ? option_get(option_get(tokens, name), "ids") : NULL;
        if (!json_is_array(ids))
            return bad_input(err, "single[%zu] is neither sequence A nor in 'special_tokens'", i);
        for (size_t k = 0; k < json_array_size(ids); k++)
            TRY(push_id(n_texts ? &processor->trailing : &processor->leading,
                        json_array_get(ids, k), n_ids, err));
    }
    processor->refuses_pairs = !read_pair_template(&processor->pair, options, n_ids);
    return n_texts == 1 ? OK : bad_input(err, "'single' must hold sequence A exactly once");
}

static Status read_cls_and_sep(PostProcessor *processor, const json_t *options, int n_ids,
                               Error *err)
{
    TRY(push_id(&processor->leading, json_array_get(option_get(options, "cls"), 1), n_ids, err));
    TRY(push_id(&processor->trailing, json_array_get(option_get(options, "sep"), 1), n_ids, err));
    bool is_roberta = string_is(json_member_string(options, "type"), "RobertaProcessing");
    PairLayout *pair = &processor->pair;
    *pair = (PairLayout){tokens_copy(&processor->leading), tokens_copy(&processor->trailing),
                         tokens_copy(&processor->trailing), is_roberta ? -1 : 1};
    if (is_roberta)
        tokens_push(&pair->middle, pair->trailing.ids[0]);
    return OK;
}

typedef struct {
    const char *type;
    /* NULL for a stage that changes only offsets, which nothing here reports. */
    Status (*read)(PostProcessor *processor, const json_t *options, int n_ids, Error *err);
    Option options[MAX_STAGE_OPTIONS + 1];
} ProcessorKind;

static const ProcessorKind kinds[] = {
    {"ByteLevel", NULL, BYTE_LEVEL_OPTIONS},
    {"TemplateProcessing",
     read_template,
     {{"single", OPTION_LIST, REQUIRED}, {"pair", OPTION_LIST}, {"special_tokens", OPTION_OBJECT}}},
    {"BertProcessing",
     read_cls_and_sep,
     {{"cls", OPTION_LIST, REQUIRED}, {"sep", OPTION_LIST, REQUIRED}}},
    {"RobertaProcessing",
     read_cls_and_sep,
     {{"cls", OPTION_LIST, REQUIRED},
      {"sep", OPTION_LIST, REQUIRED},
      {"trim_offsets", OPTION_FLAG},
      {"add_prefix_space", OPTION_FLAG}}},
};

static Status read_stage(PostProcessor *processor, const json_t *options, int n_ids, Error *err)
{
    const char *type = json_member_string(options, "type");
    for (const ProcessorKind *kind = kinds; kind < kinds + LENGTH(kinds); kind++) {
        if (!string_is(kind->type, type))
            continue;
        if (kind->read &&
            (processor->leading.n || processor->trailing.n || processor->pair.middle.n))
            return bad_input(
                err, "post_processor '%s' is not supported after another that adds tokens", type);
        if (options_check(options, kind->options, err) ||
            (kind->read && kind->read(processor, options, n_ids, err)))
            return error_wrap(BAD_INPUT, err, "post_processor %s", type);
        return OK;
    }
    return bad_input(err, "post_processor '%s' is not supported", type);
}

Status post_processor_load(PostProcessor *processor, const json_t *file, int n_ids, Error *err)
{
    static const StageFamily family = {"post_processor", "processors"};
    json_t *stages = json_array();
    Status status = stages_list(&family, file, stages, err);
    for (size_t i = 0; !status && i < json_array_size(stages); i++)
        status = read_stage(processor, json_array_get(stages, i), n_ids, err);
    json_decref(stages);
    return status;
}

void post_processor_free(PostProcessor *processor)
{
    tokens_free(&processor->leading);
    tokens_free(&processor->trailing);
    tokens_free(&processor->pair.leading);
    tokens_free(&processor->pair.middle);
    tokens_free(&processor->pair.trailing);
}
