#include "actors/inputs/warnings.h"

#include "base/log.h"

static void warn_of_chat_settings(const RunInputs *in, const Config *config)
{
    const PromptFormat *format = &config->data.format;
    if (format->prompt_template && config->data.fields.prompt)
        log_warning("data.fields.prompt is not used, as data.prompt_template makes the prompt");
    if (format->prompt_template && config->data.fields.messages)
        log_warning("data.fields.messages is not used, as data.prompt_template makes the prompt");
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
    if (config_generates(config) && end >= 0 && end != tokenizer_eos(in->tokenizer) &&
        !tokens_contain(&in->shapes[POLICY].eos, end) &&
        !tokens_contain(&config->generator.sampling.stop_token_ids, end))
        log_warning("the chat template ends a turn with token %d, which does not end a reply; add "
                    "it to generator.stop_token_ids",
                    end);
}

void warn_of_unused_settings(const RunInputs *in, const Config *config)
{
    const DataConfig *data = &config->data;
    warn_of_chat_settings(in, config);
    if (config->policy.balance_coef > 0 && !in->shapes[POLICY].experts.count)
        log_warning("not used while the policy has no experts: policy.balance_coef");
    if (in->corpus.train && (data->format.system || data->format.chat != CHAT_AUTO ||
                             data->max_prompt_length || data->overlong))
        log_warning(
            "not used on a corpus: data.system, data.chat, data.max_prompt_length, data.overlong");
    if (in->corpus.train && data->format.prompt_template && data->fields.text)
        log_warning("data.fields.text is not used, as data.prompt_template makes the text");
    if (config_is_online(config) && data->fields.completion)
        log_warning("not used while the rows are prompts: data.fields.completion");
}
