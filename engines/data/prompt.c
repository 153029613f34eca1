#include "engines/data/prompt.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"

/* The length of the name if `text` starts with {name}, else 0. Other braces are text, as in
 * \boxed{} or {"answer": 4}. */
static size_t field_at(const char *text)
{
    size_t length = text[0] == '{' ? strcspn(text + 1, "{}\"':,\\ \n") : 0;
    return length && text[length + 1] == '}' ? length : 0;
}

static bool is_doubled_brace(const char *text)
{
    return starts_with(text, "{{") || starts_with(text, "}}");
}

static bool names_a_field(const char *template)
{
    for (; *template; template += 1 + is_doubled_brace(template))
        if (field_at(template))
            return true;
    return false;
}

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
    if (format->prompt_template && !names_a_field(format->prompt_template))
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

static Status append_field(const RowReader *reader, const char *name, Text *out, Error *err)
{
    const json_t *value = row_reader_field(reader, name);
    if (!json_is_number(value) && !json_is_boolean(value))
        return row_reader_text(reader, name, out, err);
    Text digits = json_serialized(value);
    slice_append(out, slice_of(&digits));
    text_free(&digits);
    return OK;
}

/* { question }, {final answer} and {n:.2f} are meant as fields, and must not pass as text. */
static Status refuse_near_field(const char *at, const RowReader *reader, Error *err)
{
    if (at[0] != '{')
        return OK;
    size_t length = strcspn(at + 1, "{}\n"), end = strcspn(at + 1, ":}");
    if (!length || at[length + 1] != '}' || starts_with(at + 1 + end, ": "))
        return OK;
    Text name = {0};
    slice_append(&name, slice_trimmed((Slice){at + 1, end}));
    bool is_field = name.length && row_reader_field(reader, name.data);
    text_free(&name);
    if (!is_field)
        return OK;
    return bad_input(err,
                     "%s: prompt_template has %.*s; write a field as {name}, with no space or "
                     "format, and {{ and }} for braces",
                     row_reader_where(reader), (int)length + 2, at);
}

static Status fill_template(const char *at, const RowReader *reader, Text *out, Error *err)
{
    while (*at) {
        size_t length = field_at(at);
        if (!length) {
            TRY(refuse_near_field(at, reader, err));
            text_append(out, at, 1);
            at += 1 + is_doubled_brace(at);
            continue;
        }
        Text name = text_from(at + 1, length);
        Status status = append_field(reader, name.data, out, err);
        text_free(&name);
        if (status) {
            Error cause = *err;
            return bad_input(err, "%s; prompt_template names it (write {{ and }} for braces)",
                             cause.message);
        }
        at += length + 2;
    }
    return OK;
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

Status prompt_read_messages(Prompt *prompt, const RowReader *reader, const char *field, Error *err)
{
    start_variables(prompt);
    TRY(messages_read_variables(reader, prompt->chat.variables, err));
    return field ? messages_read(reader, field, &prompt->chat.messages, err) : OK;
}

static Status read_up_to_answer(Prompt *prompt, const RowReader *reader, Error *err)
{
    TRY(prompt_read_messages(prompt, reader, "messages", err));
    json_t *messages = prompt->chat.messages;
    if (message_is_from(last_message(messages), "assistant"))
        json_array_remove(messages, json_array_size(messages) - 1);
    if (!json_array_size(messages))
        return bad_input(err, "%s: field \"messages\" has no prompt before its answer",
                         row_reader_where(reader));
    return OK;
}

Status prompt_read(Prompt *prompt, const RowReader *reader, const char *field, bool as_chat,
                   Error *err)
{
    const char *template = prompt->format->prompt_template, *name = field ? field : "prompt";
    const json_t *value = row_reader_field(reader, name);
    if (!template && !value && !field && row_reader_field(reader, "messages"))
        return read_up_to_answer(prompt, reader, err);
    if (!template && json_is_array(value))
        return prompt_read_messages(prompt, reader, name, err);
    Text text = {0};
    Status status = template ? fill_template(template, reader, &text, err)
                             : row_reader_text(reader, name, &text, err);
    if (status == OK && !text.length)
        status = template
                     ? bad_input(err, "%s: the prompt is empty", row_reader_where(reader))
                     : bad_input(err, "%s: field \"%s\" is empty", row_reader_where(reader), name);
    if (status == OK && (as_chat || makes_turns(prompt)))
        status = prompt_read_messages(prompt, reader, NULL, err);
    if (status == OK)
        prompt_from_text(prompt, slice_of(&text), as_chat);
    text_free(&text);
    return status;
}

void prompt_add_system(Prompt *prompt)
{
    const char *system = prompt->format->system;
    json_t *messages = prompt->chat.messages;
    if (!system || prompt->is_rendered || message_is_from(json_array_get(messages, 0), "system"))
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

Status prompt_encode_row(const PromptFormat *format, const Tokenizer *tokenizer,
                         const RowReader *reader, ChatEnding ending, Text *text, Tokens *ids,
                         Error *err)
{
    Prompt prompt = {format, tokenizer};
    const json_t *value = row_reader_field(reader, "prompt");
    Status status = OK;
    if (ending == CHAT_COMPLETE)
        status = prompt_read_messages(&prompt, reader, "messages", err);
    else if (!json_is_string(value) || json_string_length(value))
        status = prompt_read(&prompt, reader, NULL, false, err);
    /* Else it is empty, which a command allows: a BOS alone is a prompt. */
    if (status == OK)
        status = row_reader_locate(reader, prompt_encode(&prompt, ending, ids, err), err);
    slice_append(text, slice_of(&prompt.text));
    prompt_free(&prompt);
    return status;
}
