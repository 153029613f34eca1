#include "actors/inputs/inputs.h"

#include <stdlib.h>

#include "actors/inputs/corpus.h"
#include "actors/inputs/encoders.h"
#include "actors/inputs/file_keys.h"
#include "actors/inputs/models.h"
#include "actors/inputs/rows.h"
#include "actors/inputs/warnings.h"
#include "engines/store/listing.h"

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
    TRY(check_file_keys(out, config, err));
    warn_of_unused_settings(out, config);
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
    if (is_own || !in->trains_on_chat_rows)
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
