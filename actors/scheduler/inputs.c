#include "actors/scheduler/inputs.h"

#include "actors/roles/actor.h"
#include "base/log.h"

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
    TRY(architecture_read(&in->shapes[role], in->folders[role].text, role_model_use(role), err));
    return role == POLICY ? tokenizer_load(&in->tokenizer, in->folders[role].text, err) : OK;
}

/* Whether the role's model can take the policy's token ids as they are. */
static Status compare_tokenizers(const RunInputs *in, Role role, bool *same, Error *err)
{
    *same = string_is(in->folders[role].text, in->folders[POLICY].text);
    if (*same)
        return OK;
    Tokenizer *own;
    TRY(tokenizer_load(&own, in->folders[role].text, err));
    *same = tokenizer_fingerprint(own) == tokenizer_fingerprint(in->tokenizer) &&
            in->shapes[role].vocabulary >= in->shapes[POLICY].vocabulary;
    if (role == REWARD && !*same && tokenizer_has_chat_template(own))
        log_warning("this version does not render the reward model's chat template; it scores "
                    "prompt and reply joined");
    tokenizer_destroy(own);
    return OK;
}

static Status check_model(RunInputs *in, const Config *config, Role role, ModelNeed need,
                          Error *err)
{
    bool same;
    TRY(find_model(in, config, role, need, err));
    TRY(compare_tokenizers(in, role, &same, err));
    if (role == REWARD) {
        int label;
        in->reward_by_text = !same;
        if (architecture_find_label(&in->shapes[role], config->reward.label, &label, err))
            return error_wrap(BAD_INPUT, err, "reward.label");
    } else if (!same) {
        return bad_input(err, "%s has another tokenizer than the policy, or a smaller vocabulary",
                         role_model(config, role)->name);
    }
    return OK;
}

static int length_limit(const RunInputs *in, const Config *config)
{
    int limit = config->data.max_length;
    for (Role role = 0; role < N_ROLES; role++)
        if (in->shapes[role].family && !(role == REWARD && in->reward_by_text))
            limit = MIN(limit, in->shapes[role].max_positions);
    return limit;
}

static Status check_rows(RunInputs *in, const Dataset *data, int reply_room, Error *err)
{
    for (const Row *row = data->rows; row < data->rows + data->n; row++) {
        const Tokens *parts[] = {&row->prompt_ids, &row->chosen, &row->rejected};
        for (size_t i = 0; i < LENGTH(parts); i++)
            TRY(architecture_check_ids(&in->shapes[POLICY], parts[i], err));
        int reply = MAX(reply_room, MAX(row->chosen.n, row->rejected.n));
        in->longest = MAX(in->longest, row->prompt_ids.n + reply);
        in->longest_prompt = MAX(in->longest_prompt, row->prompt_ids.n);
    }
    return OK;
}

static Status load_data(RunInputs *in, const Config *config, bool online, bool eval, Error *err)
{
    const Architecture *policy = &in->shapes[POLICY];
    const Sampling *sampling = eval ? &config->eval.generator : &config->generator.sampling;
    const char *key = eval ? "eval.generator" : "generator";
    int32_t eos = tokenizer_eos(in->tokenizer);
    DataOptions options = {
        .pairs = !online,
        .fields = config->data.fields,
        .max_length = length_limit(in, config),
        .max_prompt_length = config->data.max_prompt_length,
        .reply_room = online ? sampling->max_new_tokens : 0,
        .max_rows = eval ? config->eval.max_rows : 0,
        .eos = eos < 0 && policy->eos.n ? policy->eos.ids[0] : eos,
        .overlong = config->data.overlong,
        .on_invalid = config->data.on_invalid,
        .needs_label = rule_needs_label(config->reward.rule),
        .check_label = config->reward.rule == RULE_NUMBER ? rule_check_number_label : NULL,
    };
    if (options.reply_room >= options.max_length)
        return bad_input(err,
                         "%s.max_new_tokens (%d) leaves no room for a prompt: the models take at "
                         "most %d tokens",
                         key, options.reply_room, options.max_length);
    if (online && sampling_check(sampling, policy, err))
        return error_wrap(BAD_INPUT, err, "%s", key);
    if (!online && options.eos < 0)
        return bad_input(err,
                         "%s names no EOS token to end a reply with; set eos_token_id in its "
                         "config.json",
                         config->policy.model.name);

    Dataset *data = eval ? &in->eval : &in->train;
    const char *path = eval ? config->data.eval : config->data.train;
    TRY(dataset_load(data, path, &options, in->tokenizer, err));
    if (check_rows(in, data, options.reply_room, err))
        return error_wrap(BAD_INPUT, err, "%s: the tokenizer of %s does not fit its model", path,
                          config->policy.model.name);
    return OK;
}

Status inputs_load(RunInputs *out, const Config *config, const Algorithm *algorithm, ModelNeed need,
                   Error *err)
{
    for (Role role = 0; role < N_ROLES; role++) {
        if (!algorithm->roles[role] || !role_model(config, role)->name)
            continue;
        Status status = check_model(out, config, role, need, err);
        if (status)
            return error_wrap(status, err, "%s", role_name(role));
    }
    if (config->data.chat == CHAT_AUTO && tokenizer_has_chat_template(out->tokenizer))
        log_warning("this version does not render chat templates, so prompts reach %s as they are "
                    "written; data.chat=false says that this is meant",
                    config->policy.model.name);
    bool online = algorithm->roles[GENERATOR];
    TRY(load_data(out, config, online, false, err));
    if (config->data.eval)
        TRY(load_data(out, config, online, true, err));
    /* Another tokenizer may need more tokens for a text, but not a context of 100,000. */
    out->reward_length = out->reward_by_text
                             ? MIN(out->shapes[REWARD].max_positions, MAX(4096, 4 * out->longest))
                             : out->longest;
    return OK;
}

void inputs_release(RunInputs *in)
{
    for (Role role = 0; role < N_ROLES; role++)
        architecture_release(&in->shapes[role]);
    tokenizer_destroy(in->tokenizer);
    dataset_free(&in->train);
    dataset_free(&in->eval);
}
