#include "actors/scheduler/inputs.h"

#include <stdlib.h>

#include "actors/algorithms/corpus_inputs.h"
#include "actors/algorithms/distill.h"
#include "actors/algorithms/encoders.h"
#include "actors/roles/reward_models.h"
#include "base/log.h"
#include "engines/store/listing.h"

static bool same_source(const ModelSource *a, const ModelSource *b)
{
    return string_is(a->name, b->name) && a->init == b->init &&
           (a->revision == b->revision || string_is(a->revision, b->revision));
}

static Status find_model(RunInputs *in, const Config *config, Role role, ModelNeed need, Error *err)
{
    const ModelSource *source = role_model(config, role);
    /* Asked once, so that every role gets the same commit of a Hub model. */
    if (role != POLICY && same_source(source, &config->policy.model))
        in->folders[role] = in->folders[POLICY];
    else
        TRY(model_locate(source->name, source->revision,
                         source->init == INIT_RANDOM ? NEED_CONFIG : need, &in->folders[role],
                         err));
    TRY(architecture_read(&in->shapes[role], in->folders[role].text, role_model_use(config, role),
                          err));
    return role == POLICY ? tokenizer_load(&in->tokenizer, in->folders[role].text, err) : OK;
}

/* Whether the role's model can take the policy's token ids as they are. A teacher draws none, so
 * its vocabulary may be padded less. */
static Status compare_tokenizers(const RunInputs *in, Role role, bool teaches, bool *same,
                                 Error *err)
{
    *same = string_is(in->folders[role].text, in->folders[POLICY].text);
    if (*same)
        return OK;
    Tokenizer *own;
    TRY(tokenizer_load(&own, in->folders[role].text, err));
    *same = tokenizer_fingerprint(own) == tokenizer_fingerprint(in->tokenizer) &&
            (teaches || in->shapes[role].vocabulary >= in->shapes[POLICY].vocabulary);
    tokenizer_destroy(own);
    return OK;
}

static Status check_model(RunInputs *in, const Config *config, Role role, ModelNeed need,
                          Error *err)
{
    bool same, teaches = config->algorithm == ALGORITHM_DISTILL && role == REFERENCE;
    TRY(find_model(in, config, role, need, err));
    TRY(compare_tokenizers(in, role, teaches, &same, err));
    if (!same && teaches)
        return bad_input(
            err,
            "%s has another tokenizer than the policy; a teacher and its student must share one",
            role_model(config, role)->name);
    if (!same)
        return bad_input(err, "%s has another tokenizer than the policy, or a smaller vocabulary",
                         role_model(config, role)->name);
    return teaches ? distill_check_teacher(in, config, err) : OK;
}

static Status check_reward_model(RunInputs *in, const Config *config, RewardModel *model,
                                 ModelNeed need, Error *err)
{
    const Config view = config_for_reward_source(config, model->source);
    Architecture *shape = &in->shapes[REWARD];
    architecture_release(shape);
    bool same;
    int label;
    TRY(find_model(in, &view, REWARD, need, err));
    TRY(compare_tokenizers(in, REWARD, false, &same, err));
    if (architecture_find_label(shape, view.reward.only.label, &label, err))
        return error_wrap(BAD_INPUT, err, "reward.label");
    *model = (RewardModel){model->source, in->folders[REWARD], !same, shape->max_positions};
    return OK;
}

/* From the last to the first, which so remains as the role's own. */
static Status check_reward_models(RunInputs *in, const Config *config, ModelNeed need, Error *err)
{
    in->reward_models = NEW(RewardModel, reward_count(&config->reward));
    for (int i = 0; i < reward_count(&config->reward); i++)
        if (reward_source(&config->reward, i)->model.name)
            in->reward_models[in->n_reward_models++].source = i;
    for (int i = in->n_reward_models - 1; i >= 0; i--)
        TRY(check_reward_model(in, config, &in->reward_models[i], need, err));
    return OK;
}

static int length_limit(const RunInputs *in, const Config *config)
{
    int limit = config->data.max_length;
    for (Role role = 0; role < N_ROLES; role++)
        if (in->shapes[role].family && role != REWARD)
            limit = MIN(limit, in->shapes[role].max_positions);
    for (int i = 0; i < in->n_reward_models; i++)
        if (!in->reward_models[i].by_text)
            limit = MIN(limit, in->reward_models[i].max_length);
    return limit;
}

typedef struct {
    RunInputs *in;
    const Config *config;
    int reply_room;
    bool is_training;
    size_t capacity; /* Of the training rows' row_tokens. */
} RowCheck;

static Status check_row(void *context, const Row *row, Error *err)
{
    RowCheck *check = context;
    RunInputs *in = check->in;
    const Tokens *parts[] = {&row->prompt_ids, &row->chosen, &row->rejected};
    for (size_t i = 0; i < LENGTH(parts); i++)
        if (architecture_check_ids(&in->shapes[POLICY], parts[i], err))
            return error_wrap(BAD_INPUT, err, "the tokenizer of %s does not fit its model",
                              check->config->policy.model.name);
    int reply = MAX(check->reply_room, MAX(row->chosen.n, row->rejected.n));
    in->longest = MAX(in->longest, row->prompt_ids.n + reply);
    in->longest_prompt = MAX(in->longest_prompt, row->prompt_ids.n);
    if (!check->is_training)
        return OK;
    in->has_chat_rows |= row->is_chat;
    if (check->config->tokens) {
        RESERVE(in->train.row_tokens, check->capacity, (size_t)in->train.n + 1);
        in->train.row_tokens[in->train.n] = row->prompt_ids.n + row->chosen.n + row->rejected.n;
    }
    in->trained.rows++;
    in->trained.prompt_tokens += row->prompt_ids.n;
    in->trained.reply_tokens += row->chosen.n + row->rejected.n;
    return OK;
}

/* Where the rows of `data`, one of in's data sets, come from. */
static Status choose_sources(const RunInputs *in, const Config *config, const Dataset *data,
                             DataRequest *request, Error *err)
{
    const DataConfig *settings = &config->data;
    if (data == &in->lm) {
        request->sources = &settings->lm;
        return OK;
    }
    bool is_held_out = data != &in->train;
    request->for_eval = is_held_out && !settings->split;
    request->sources = request->for_eval ? &settings->eval : &settings->train;
    request->share = is_held_out && settings->split ? SHARE_EVAL : SHARE_TRAIN;
    if (is_held_out && (settings->split || data == &in->questions))
        request->located = settings->split ? &in->train : &in->eval;
    return holdout_parse(&request->holdout, settings->split, (uint64_t)config->seed, err);
}

int32_t inputs_eos(const RunInputs *in)
{
    const Tokens *listed = &in->shapes[POLICY].eos;
    int32_t eos = tokenizer_eos(in->tokenizer);
    return eos < 0 && listed->n ? listed->ids[0] : eos;
}

static Status load_data(RunInputs *in, const Config *config, Dataset *data, RowKind kind,
                        Error *err)
{
    bool online = kind == ROWS_PROMPTS, eval = data == &in->eval || data == &in->questions;
    const Architecture *policy = &in->shapes[POLICY];
    const Sampling *sampling = eval ? &config->eval.generator : &config->generator.sampling;
    const char *key = eval ? "eval.generator" : "generator";
    bool by_number = reward_has_rule(&config->reward, RULE_NUMBER);
    DataOptions options = {
        .kind = kind,
        .format = config->data.format,
        .max_length = length_limit(in, config),
        .max_prompt_length = config->data.max_prompt_length,
        .reply_room = online ? sampling->max_new_tokens : 0,
        .max_rows = eval ? config->eval.max_rows : 0,
        .eos = inputs_eos(in),
        .overlong = config->data.overlong,
        .on_invalid = config->data.on_invalid,
        .needs_label = online && (by_number || reward_has_rule(&config->reward, RULE_EXACT)),
        .check_label = by_number ? rule_check_number_label : NULL,
        .labels = &in->labels,
    };
    if (options.reply_room >= options.max_length)
        return bad_input(err,
                         "%s.max_new_tokens (%d) leaves no room for a prompt: the models take at "
                         "most %d tokens",
                         key, options.reply_room, options.max_length);
    if (online && sampling_check(sampling, policy, err))
        return error_wrap(BAD_INPUT, err, "%s", key);
    if (!online && kind != ROWS_LABELLED && options.eos < 0)
        return bad_input(err,
                         "%s names no EOS token to end a reply with; set eos_token_id in its "
                         "config.json",
                         config->policy.model.name);

    RowCheck check = {in, config, options.reply_room, data == &in->train};
    DataRequest request = {
        .options = options, .tokenizer = in->tokenizer, .inspect = check_row, .context = &check};
    TRY(choose_sources(in, config, data, &request, err));
    return dataset_load(data, &request, err);
}

static Status load_rows(RunInputs *in, const Config *config, Error *err)
{
    RowKind kind = config_row_kind(config);
    TRY(load_data(in, config, &in->train, kind, err));
    TRY(encoder_inputs_settle(in, config, err));
    if (config_evaluates(config))
        TRY(load_data(in, config, &in->eval, kind, err));
    if (config->eval.answers)
        TRY(load_data(in, config, &in->questions, ROWS_PROMPTS, err));
    if (config->data.lm.n)
        TRY(load_data(in, config, &in->lm, ROWS_EXAMPLES, err));
    if (config->algorithm == ALGORITHM_CUSTOM) { /* Its own batches may be as long as the limit. */
        in->longest = length_limit(in, config);
        in->longest_prompt = in->longest - 1;
    }
    return OK;
}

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
    for (Role role = 0; role < N_ROLES; role++) {
        if (!algorithm->roles[role] || !role_model(config, role)->name)
            continue;
        Status status = role == REWARD ? check_reward_models(out, config, need, err)
                                       : check_model(out, config, role, need, err);
        if (status)
            return error_wrap(status, err, "%s", role_name(role));
    }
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

const RewardModel *inputs_reward_model(const RunInputs *in, int source)
{
    for (int i = 0; i < in->n_reward_models; i++)
        if (in->reward_models[i].source == source)
            return &in->reward_models[i];
    return NULL;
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
