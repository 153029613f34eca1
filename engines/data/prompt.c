#include "engines/data/prompt.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "engines/data/shape.h"

static void warn_of_unread_variables(const PromptFormat *format, const Tokenizer *tokenizer)
{
    json_t *variables = prompt_format_variables(format), *value;
    const char *name;
    json_object_foreach(variables, name, value)
    {
        if (!chat_template_mentions(tokenizer_chat_template(tokenizer), name))
            log_warning("template_args.%s is not used: the chat template never reads it", name);
    }
    json_decref(variables);
}

Status prompt_format_apply(const PromptFormat *format, Tokenizer *tokenizer, Error *err)
{
    if (format->prompt_template && !prompt_template_names_a_field(format->prompt_template))
        return bad_input(err, "prompt_template names no field of the row, as {question} would");
    if (format->chat_template &&
        chat_template_replace(tokenizer_chat_template(tokenizer), format->chat_template, err))
        return error_wrap(BAD_INPUT, err, "chat_template");
    warn_of_unread_variables(format, tokenizer);
    return OK;
}

json_t *prompt_format_variables(const PromptFormat *format)
{
    return json_loads(format->template_args ? format->template_args : "{}", 0, NULL);
}

void prompt_free(Prompt *prompt)
{
    text_free(&prompt->text);
    conversation_free(&prompt->chat);
}

static bool has_chat_markup(const Prompt *prompt, Slice text)
{
    enum { LONGEST_TOKEN = 64 };
    Slice token, start = slice_part(text, 0, MIN(text.length, LONGEST_TOKEN));
    if (tokenizer_find_special(prompt->tokenizer, start, &token) >= 0 && token.bytes == text.bytes)
        return true;
    Text closing = chat_prompt_closing(prompt->tokenizer, prompt->chat.variables);
    Slice end = slice_of(&closing);
    end.length = skip_spaces_back(end, end.length);
    text.length = skip_spaces_back(text, text.length);
    bool found = end.length && slice_ends_with(text, end);
    text_free(&closing);
    return found;
}

static bool makes_turns(const Prompt *prompt)
{
    Chat chat = prompt->format->chat;
    return chat == CHAT_ON || (chat == CHAT_AUTO && tokenizer_has_chat_template(prompt->tokenizer));
}

static void start_variables(Prompt *prompt)
{
    if (!prompt->chat.variables)
        prompt->chat.variables = prompt_format_variables(prompt->format);
}

void prompt_from_text(Prompt *prompt, Slice text, bool as_chat)
{
    slice_append(&prompt->text, text);
    /* Encoding reports invalid UTF-8. */
    if ((!as_chat && !makes_turns(prompt)) || utf8_valid_length(text) < text.length)
        return;
    start_variables(prompt);
    Slice words = tokenizer_without_leading(prompt->tokenizer, text);
    prompt->chat.messages = messages_from_transcript(words);
    prompt->is_transcript = prompt->chat.messages;
    prompt->is_rendered = !as_chat && !prompt->is_transcript && has_chat_markup(prompt, words);
    if (!prompt->is_transcript && !prompt->is_rendered)
        prompt->chat.messages = json_pack("[o]", message_create("user", words));
}

Status prompt_read_settings(Prompt *prompt, const RowReader *reader, Error *err)
{
    static const char *const USUAL[] = {"system", "system_prompt", NULL};
    Field system = field_find(reader, NULL, USUAL);
    if (field_is_set(system) && !json_is_string(system.value))
        return field_mistyped(reader, system, "a string", err);
    prompt->system = field_text(system).length ? field_text(system).bytes : NULL;
    start_variables(prompt);
    return messages_read_variables(reader, prompt->chat.variables, err);
}

Status prompt_from_field(Prompt *prompt, const RowReader *reader, Field field, bool as_chat,
                         Error *err)
{
    if (json_is_array(field.value))
        prompt->chat.messages = json_copy(field.value);
    else if (field_text(field).length)
        prompt_from_text(prompt, field_text(field), as_chat);
    else
        return field.name ? refuse_row(reader, err, "field \"%s\" is empty", field.name)
                          : refuse_row(reader, err, "the prompt is empty");
    return OK;
}

static const char *system_text(const Prompt *prompt)
{
    return prompt->is_rendered ? NULL : prompt->system ? prompt->system : prompt->format->system;
}

void prompt_add_system(Prompt *prompt)
{
    const char *system = system_text(prompt);
    json_t *messages = prompt->chat.messages;
    if (!system || message_is_from(json_array_get(messages, 0), "system"))
        return;
    if (messages) {
        json_array_insert_new(messages, 0, message_create("system", slice_from(system)));
        return;
    }
    Text text = {0};
    text_appendf(&text, "%s\n\n", system);
    slice_append(&text, tokenizer_without_leading(prompt->tokenizer, slice_of(&prompt->text)));
    text_free(&prompt->text);
    prompt->text = text;
}

Status prompt_encode(Prompt *prompt, ChatEnding ending, Tokens *ids, Error *err)
{
    prompt_add_system(prompt);
    if (!prompt->chat.messages)
        return tokenizer_encode_prompt(prompt->tokenizer, &prompt->text, ids, err);
    text_truncate(&prompt->text, 0);
    return chat_encode(prompt->tokenizer, &prompt->chat, ending, &prompt->text, ids, err);
}

Frame prompt_frame_question(const Prompt *prompt)
{
    Frame frame = {0};
    Error ignored;
    if (prompt->chat.messages) {
        chat_frame_question(prompt->tokenizer, &prompt->chat, &frame, &ignored);
        return frame;
    }
    Slice text = slice_of(&prompt->text);
    if (prompt->is_rendered)
        frame.text = chat_prompt_closing(prompt->tokenizer, prompt->chat.variables);
    else if (slice_find(text, slice_from(HUMAN_LABEL)) || is_transcript(text))
        slice_append(&frame.text, slice_from(ASSISTANT_LABEL));
    if (slice_ends_with(text, slice_of(&frame.text)))
        frame.after = slice_of(&frame.text);
    if (system_text(prompt))
        frame.before = slice_part(text, 0, strlen(system_text(prompt)) + strlen("\n\n"));
    return frame;
}

static Status read_for_command(Prompt *prompt, const RowReader *reader, ChatEnding ending,
                               Error *err)
{
    TRY(prompt_read_settings(prompt, reader, err));
    if (ending == CHAT_COMPLETE)
        return messages_read(reader, field_at(reader, "messages"), prompt->tokenizer,
                             &prompt->chat.messages, err);
    const json_t *given = row_reader_field(reader, "prompt");
    if (json_is_string(given) && !json_string_length(given))
        return OK; /* A command allows it: a BOS alone is a prompt. */
    Shape shape = {0};
    Status status = shape_read(&shape, reader, ROWS_PROMPTS, NULL, prompt->format->prompt_template,
                               prompt->tokenizer, err);
    if (status == OK) {
        Exchange exchange = shape_exchange(&shape, 0, -1);
        status = exchange.prompt.value
                     ? prompt_from_field(prompt, reader, exchange.prompt, false, err)
                     : row_reader_missing(reader, "prompt", err);
        exchange_free(&exchange);
    }
    shape_free(&shape);
    return status;
}

Status prompt_encode_row(const PromptFormat *format, const Tokenizer *tokenizer,
                         const RowReader *reader, ChatEnding ending, Text *text, Tokens *ids,
                         Error *err)
{
    Prompt prompt = {format, tokenizer};
    Status status = read_for_command(&prompt, reader, ending, err);
    if (status == OK)
        status = row_reader_locate(reader, prompt_encode(&prompt, ending, ids, err), err);
    slice_append(text, slice_of(&prompt.text));
    prompt_free(&prompt);
    return status;
}
