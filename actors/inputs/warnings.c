#include "actors/inputs/warnings.h"

#include <stdlib.h>

#include "actors/config/values.h"
#include "base/log.h"

void warn_of_template_keys(const PromptFormat *format, const char *section, RowsMade made)
{
    if (format->system && !made.prompts && !made.conversations)
        log_warning("not used while no row has a prompt to put it before: %ssystem", section);
    if (format->chat_template && !made.conversations)
        log_warning("not used while no row becomes a conversation: %schat_template", section);
    if (format->template_args && !made.conversations)
        log_warning("not used while no row becomes a conversation: %stemplate_args", section);
}

/* All that comes before the trained part of a whole text is any BOS, and one token. */
static bool has_written_prompts(const RunInputs *in, const Config *config)
{
    bool has_text = false;
    for (int i = 0; i < config->data.train.n; i++)
        has_text |= !config->data.train.items[i].chosen;
    return has_text && !in->corpus.train &&
           in->longest_prompt > tokenizer_leading_ids(in->tokenizer)->n + 1;
}

static void warn_of_chat_settings(const RunInputs *in, const Config *config)
{
    const PromptFormat *format = &config->data.format;
    RowsMade made = {has_written_prompts(in, config), in->has_chat_rows};
    warn_of_template_keys(format, "data.", made);
    if (!made.conversations) {
        if (format->chat == CHAT_ON)
            log_warning("not used while no row becomes a conversation: data.chat");
        return;
    }
    if (!tokenizer_has_chat_template(in->tokenizer) && format->chat != CHAT_ON)
        log_warning("%s has no chat template, so messages get the plain one; data.chat=true says "
                    "that this is meant, and data.chat_template gives another",
                    config->policy.model.name);
    int32_t end = chat_turn_end(in->tokenizer);
    if (config_generates(config) && end >= 0 && end != tokenizer_eos(in->tokenizer) &&
        !tokens_contain(&in->shapes[POLICY].eos, end) &&
        !tokens_contain(&config->generator.sampling.stop_token_ids, end))
        log_warning("the chat template ends a turn with token %d, which does not end a reply; add "
                    "it to generator.stop_token_ids",
                    end);
}

/* An offline run generates only to evaluate. */
static void warn_of_overridden_sampling(const KeyTable *table, const Config *config)
{
    /* A search sets its own temperature. */
    const Key *implied =
        config->generator.sampling.num_beams > 1 ? key_find(table, "generator.temperature") : NULL;
    for (const Key *key = table->keys; key < table->keys + table->n; key++)
        if (starts_with(key->name, "eval.generator.") && key->parent != implied &&
            !value_follows_parent(key, config) && !value_is_default(key->parent, config))
            log_warning("%s is not used, as %s generates only to evaluate, under eval.generator",
                        key->parent->name, algorithm_name(config->algorithm));
}

static void warn_of_model_settings(const KeyTable *table, const RunInputs *in, const Config *config)
{
    const PretrainConfig *pretrain = &config->pretrain;
    if (config->policy.balance_coef > 0 && !in->shapes[POLICY].experts.count)
        log_warning("not used while the policy has no experts: policy.balance_coef");
    if (config->policy.lora.lr && config->algorithm != ALGORITHM_REWARD_MODEL &&
        !value_is_default(key_find(table, "policy.lr"), config))
        log_warning("policy.lr is not used, as only the adapter learns, at policy.lora.lr");
    if (!(in->corpus.train && in->shapes[POLICY].encoder_blocks) &&
        (pretrain->noise_density != DEFAULT_NOISE_DENSITY ||
         pretrain->mean_span_length != DEFAULT_SPAN_LENGTH))
        log_warning("not used unless the policy is a T5 that learns from a corpus: "
                    "pretrain.noise_density, pretrain.mean_span_length");
}

void warn_of_unused_settings(const RunInputs *in, const Config *config)
{
    const DataConfig *data = &config->data;
    KeyTable *table = key_table_create(KEYS_RUN);
    warn_of_chat_settings(in, config);
    warn_of_model_settings(table, in, config);
    if (config->eval.answers)
        warn_of_overridden_sampling(table, config);
    if (in->corpus.train && (data->max_prompt_length || data->overlong))
        log_warning("not used on a corpus: data.max_prompt_length, data.overlong");
    if (config_is_online(config) && data->fields.completion)
        log_warning("not used while the rows are prompts: data.fields.completion");
    free(table);
}
