#include "actors/inputs/rows.h"

#include "actors/inputs/encoders.h"
#include "actors/inputs/models.h"
#include "engines/generate/generator.h"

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
    in->has_chat_rows |= row->is_chat;
    if (!check->is_training)
        return OK;
    in->trains_on_chat_rows |= row->is_chat;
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

Status load_rows(RunInputs *in, const Config *config, Error *err)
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
