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
    return n_texts == 1 ? OK : bad_input(err, "'single' must hold sequence A exactly once");
}

static Status read_cls_and_sep(PostProcessor *processor, const json_t *options, int n_ids,
                               Error *err)
{
    TRY(push_id(&processor->leading, json_array_get(option_get(options, "cls"), 1), n_ids, err));
    return push_id(&processor->trailing, json_array_get(option_get(options, "sep"), 1), n_ids, err);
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
        if (kind->read && (processor->leading.n || processor->trailing.n))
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
}
