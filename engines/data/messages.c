#include "engines/data/messages.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

static Status join_parts(const json_t *parts, Text *out, Error *err)
{
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i), *text = json_object_get(part, "text");
        if (!json_is_string(text))
            text = json_object_get(part, "value");
        const char *type = json_member_string(part, "type");
        if (type && !string_is(type, "text"))
            return bad_input(
                err, "\"content\" has a part of type \"%.60s\"; only text is supported", type);
        if (!json_is_string(text))
            return bad_input(err, "each part of \"content\" must be {\"type\": \"text\", \"text\": "
                                  "\"...\"}");
        text_append(out, json_string_value(text), json_string_length(text));
    }
    return OK;
}

static void rename_member(json_t *message, const char *from, const char *to)
{
    json_t *value = json_object_get(message, from);
    if (value && !json_object_get(message, to)) {
        json_object_set(message, to, value);
        json_object_del(message, from);
    }
}

/* Tables give every message each field that any has, and templates test for a field's presence. */
static void remove_nulls(json_t *message)
{
    const char *name;
    json_t *value;
    void *next;
    json_object_foreach_safe(message, next, name, value)
    {
        if (json_is_null(value) && !string_is(name, "content"))
            json_object_del(message, name);
    }
}

static bool template_knows(const Tokenizer *tokenizer, const char *role)
{
    bool is_known = false;
    for (const char *quote = "'\""; *quote; quote++) {
        char *quoted = string_format("%c%s%c", *quote, role, *quote);
        is_known |= chat_template_mentions(tokenizer_chat_template(tokenizer), quoted);
        free(quoted);
    }
    return is_known && role[0];
}

/* Most templates leave out, without a word, a message whose role they do not know. */
static Status normalize_role(json_t *message, const Tokenizer *tokenizer, Error *err)
{
    static const struct {
        const char *given, *usual;
        bool may_be_known; /* Then it means more to the template than the usual one does. */
    } ROLES[] = {
        {"system", "system"},       {"developer", "system", true},
        {"user", "user"},           {"human", "user"},
        {"assistant", "assistant"}, {"gpt", "assistant"},
        {"chatgpt", "assistant"},   {"model", "assistant"},
        {"bot", "assistant"},       {"function_call", "assistant"},
        {"tool", "tool"},           {"observation", "tool", true},
        {"function", "tool"},       {"ipython", "tool", true},
    };
    const char *role = json_member_string(message, "role");
    for (size_t i = 0; i < LENGTH(ROLES); i++) {
        if (!string_is(role, ROLES[i].given))
            continue;
        if (!ROLES[i].may_be_known || !template_knows(tokenizer, role))
            json_object_set_new(message, "role", json_string(ROLES[i].usual));
        return OK;
    }
    if (role[strspn(role, "abcdefghijklmnopqrstuvwxyz_")] || !template_knows(tokenizer, role))
        return bad_input(err, "\"role\" is \"%.60s\"; write system, user, assistant or tool", role);
    return OK;
}

/* ShareGPT has a turn's calls of tools as JSON text. */
static Status read_calls(json_t *message, Error *err)
{
    Slice text = message_content(message);
    json_t *given = json_in_cell(text.bytes, text.length), *calls = json_array();
    if (!json_is_array(given))
        given = json_pack("[o]", given);
    for (size_t i = 0; json_member_string(json_array_get(given, i), "name"); i++)
        json_array_append_new(
            calls, json_pack("{sssO}", "type", "function", "function", json_array_get(given, i)));
    bool is_valid = json_array_size(calls) && json_array_size(calls) == json_array_size(given);
    json_decref(given);
    json_object_set_new(message, "tool_calls", calls);
    json_object_set_new(message, "content", json_string(""));
    return is_valid ? OK
                    : bad_input(err, "a function_call must be JSON text such as {\"name\": "
                                     "\"...\", \"arguments\": {}}");
}

static Status normalize_content(json_t *message, Error *err)
{
    const json_t *content = json_object_get(message, "content");
    if (json_is_string(content))
        return OK;
    bool only_calls = (!content || json_is_null(content)) &&
                      json_array_size(json_object_get(message, "tool_calls"));
    if (!json_is_array(content) && !only_calls)
        return bad_input(err, "\"content\" is %s; expected a string or a list of text parts",
                         content ? json_kind(content) : "missing");
    Text text = {0};
    Status status = join_parts(content, &text, err);
    json_object_set_new(message, "content", json_stringn(slice_of(&text).bytes, text.length));
    text_free(&text);
    return status;
}

static Status normalize(json_t *message, const Tokenizer *tokenizer, Error *err)
{
    remove_nulls(message);
    rename_member(message, "from", "role");
    rename_member(message, "value", "content");
    rename_member(message, "loss_weight", "weight");
    const char *role = json_member_string(message, "role");
    if (!role)
        return bad_input(err,
                         "expected an object such as {\"role\": \"user\", \"content\": \"...\"}");
    bool is_call = string_is(role, "function_call");
    TRY(normalize_role(message, tokenizer, err));
    TRY(normalize_content(message, err));
    const json_t *weight = json_object_get(message, "weight");
    double value = json_number_value(weight);
    if (weight && (!json_is_number(weight) || (value != 0 && value != 1)))
        return bad_input(err, "its weight must be 0 or 1");
    return is_call ? read_calls(message, err) : OK;
}

bool field_holds_messages(const RowReader *reader, Field field)
{
    static const char *const FIRST_KEYS[] = {"role", "content", "from", "value"};
    if (!row_reader_has_cells(reader) || !json_is_string(field.value))
        return json_is_array(field.value);
    char key[sizeof "content"], colon;
    if (sscanf(field_text(field).bytes, " [ { %*1[\"']%7[a-z]%*1[\"'] %c", key, &colon) != 2)
        return false;
    for (size_t i = 0; i < LENGTH(FIRST_KEYS); i++)
        if (string_is(key, FIRST_KEYS[i]))
            return colon == ':';
    return false;
}

Status messages_read(const RowReader *reader, Field field, const Tokenizer *tokenizer, json_t **out,
                     Error *err)
{
    json_t *list =
        json_is_object(field.value) ? json_pack("[O]", field.value) : json_as_list(field.value);
    json_t *messages = json_array_size(list) ? json_deep_copy(list) : NULL;
    json_decref(list);
    if (!messages && json_is_string(field.value) && field_holds_messages(reader, field))
        return refuse_row(reader, err,
                          "field \"%s\" holds messages, but not as valid JSON; write the cell with "
                          "json.dumps, or save the rows as JSON Lines",
                          field.name);
    if (!messages)
        return field_mistyped(reader, field, "a list of messages", err);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (normalize(json_array_get(messages, i), tokenizer, err)) {
            json_decref(messages);
            return error_wrap(BAD_INPUT, err, "%s: field \"%s\", message %zu",
                              row_reader_where(reader), field.name, i + 1);
        }
    }
    *out = messages;
    return OK;
}

Status messages_read_variables(const RowReader *reader, json_t *variables, Error *err)
{
    Field given = field_at(reader, "tools");
    Field others = field_at(reader, "chat_template_kwargs");
    if (!field_is_blank(given)) {
        /* Data sets store them as JSON text, since their schemas differ from row to row. */
        json_t *tools = json_as_list(given.value);
        if (!tools)
            return refuse_row(reader, err,
                              "field \"tools\" must be a list, or a list as JSON text");
        json_object_set_new(variables, "tools", tools);
    }
    if (!field_is_blank(others) && json_object_update(variables, others.value))
        return field_mistyped(reader, others, "an object", err);
    return OK;
}

bool is_transcript(Slice text)
{
    return slice_starts_with(slice_trimmed(text), slice_from("Human:"));
}

size_t transcript_prompt_length(Slice text)
{
    while (text.length && !slice_ends_with(text, slice_from(ASSISTANT_LABEL)))
        text.length--;
    return text.length;
}

json_t *messages_from_transcript(Slice text)
{
    static const char *const ROLES[] = {"user", "assistant"};
    const Slice labels[] = {slice_from(HUMAN_LABEL), slice_from(ASSISTANT_LABEL)};
    text = slice_trimmed(text);
    if (!is_transcript(text) || !slice_ends_with(text, labels[1]))
        return NULL;
    json_t *messages = json_array();
    size_t start = strlen("Human:"), speaker = 0;
    for (size_t at = start; at < text.length; at++) {
        for (size_t next = 0; next < LENGTH(labels); next++) {
            if (!slice_starts_with(slice_part(text, at, text.length), labels[next]))
                continue;
            Slice words = slice_part(text, start, at);
            words = slice_part(words, skip_spaces(words, 0), words.length);
            json_array_append_new(messages, message_create(ROLES[speaker], words));
            speaker = next;
            start = at + labels[next].length;
        }
    }
    return messages;
}
