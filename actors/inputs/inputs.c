#include "actors/inputs/inputs.h"

#include <stdlib.h>

#include "actors/inputs/corpus.h"
#include "actors/inputs/encoders.h"
#include "actors/inputs/models.h"
#include "actors/inputs/rows.h"
#include "base/log.h"
#include "engines/store/listing.h"

static void warn_of_chat_settings(const RunInputs *in, const Config *config, bool online)
{
    const PromptFormat *format = &config->data.format;
    if (format->prompt_template && config->data.fields.prompt)
        log_warning("data.fields.prompt is not used, as data.prompt_template makes the prompt");
    if (!in->has_chat_rows) {
        if (format->chat_template || format->template_args)
            log_warning("not used while no row becomes a conversation: data.chat_template, "
                        "data.template_args");
        return;
    }
    if (!tokenizer_has_chat_template(in->tokenizer) && format->chat != CHAT_ON)
        log_warning("%s has no chat template, so messages get the plain one; data.chat=true says "
                    "that this is meant, and data.chat_template gives another",
                    config->policy.model.name);
    int32_t end = chat_turn_end(in->tokenizer);
    if (online && end >= 0 && end != tokenizer_eos(in->tokenizer) &&
        !tokens_contain(&in->shapes[POLICY].eos, end) &&
        !tokens_contain(&config->generator.sampling.stop_token_ids, end))
        log_warning("the chat template ends a turn with token %d, which does not end a reply; add "
                    "it to generator.stop_token_ids",
                    end);
}

/* A template that refuses the rows, as some do a system message, must not wait for step 1. */
static Status try_reward_template(const RunInputs *in, const char *folder, Error *err)
{
    Tokenizer *own;
    TRY(tokenizer_load(&own, folder, err));
    Status status = OK;
    const Dataset *sets[] = {&in->train, &in->eval};
    for (size_t k = 0; k < LENGTH(sets) && tokenizer_has_chat_template(own); k++) {
        for (int i = 0; i < sets[k]->n && status == OK; i++) {
            Row row;
            Text text = {0};
            status = dataset_get(sets[k], i, &row, err);
            if (status == OK)
                status = chat_render_exchange(own, &row.conversation, &row.prompt,
                                              &(Text){.data = "A", .length = 1}, &text, err);
            row_free(&row);
            text_free(&text);
        }
    }
    tokenizer_destroy(own);
    return status;
}

Status inputs_load(RunInputs *out, const Config *config, const Algorithm *algorithm, ModelNeed need,
                   Error *err)
{
    TRY(find_models(out, config, algorithm, need, err));
    if (prompt_format_apply(&config->data.format, out->tokenizer, err))
        return error_wrap(BAD_INPUT, err, "data");
    TRY(encoder_inputs_begin(out, config, err));
    bool is_corpus;
    TRY(run_reads_corpus(config, &is_corpus, err));
    TRY(is_corpus ? corpus_inputs_load(out, config, length_limit(out, config), err)
                  : load_rows(out, config, err));
    warn_of_chat_settings(out, config, config_generates(config));
    for (int i = 0; i < out->n_reward_models; i++) {
        RewardModel *model = &out->reward_models[i];
        if (model->by_text && try_reward_template(out, model->folder.text, err))
            return error_wrap(BAD_INPUT, err, "reward");
        /* Another tokenizer may need more tokens for a text, but not a context of 100,000. */
        model->max_length =
            model->by_text ? MIN(model->max_length, MAX(4096, 4 * out->longest)) : out->longest;
    }
    return OK;
}

Status inputs_save_chat_template(const RunInputs *in, const Config *config, const char *folder,
                                 Error *err)
{
    bool is_own = tokenizer_has_chat_template(in->tokenizer) && !config->data.format.chat_template;
    if (is_own || !in->has_chat_rows)
        return OK;
    folder_remove(path_join(folder, "additional_chat_templates").text);
    Slice source = chat_template_source(tokenizer_chat_template(in->tokenizer));
    return file_write(path_join(folder, "chat_template.jinja").text, source.bytes, source.length,
                      err);
}

StringList inputs_paths(const RunInputs *in, const Config *config)
{
    StringList paths = {0};
    const Dataset *sets[] = {&in->train, &in->eval, &in->lm};
    for (size_t k = 0; k < LENGTH(sets); k++)
        for (int i = 0; i < sets[k]->n_parts; i++)
            for (int file = 0; file < sets[k]->parts[i].files.n; file++)
                names_add(&paths, sets[k]->parts[i].files.items[file]);
    if (config->data.format.chat_template)
        names_add(&paths, config->data.format.chat_template);
    for (Role role = 0; role < N_ROLES; role++)
        names_add(&paths, in->folders[role].text);
    for (int i = 0; i < in->n_reward_models; i++)
        names_add(&paths, in->reward_models[i].folder.text);
    return paths;
}

void inputs_release(RunInputs *in)
{
    for (Role role = 0; role < N_ROLES; role++)
        architecture_release(&in->shapes[role]);
    tokenizer_destroy(in->tokenizer);
    free(in->reward_models);
    dataset_free(&in->train);
    dataset_free(&in->eval);
    dataset_free(&in->questions);
    dataset_free(&in->lm);
    label_set_free(&in->labels);
    windows_destroy(in->corpus.train);
    windows_destroy(in->corpus.eval);
    corpus_free(&in->corpus.documents);
    corpus_free(&in->corpus.held_out);
    tokens_free(&in->corpus.corruption.sentinels);
}
