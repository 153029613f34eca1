#include "engines/data/messages.h"

#include <string.h>

#include "base/memory.h"

static Status join_parts(const json_t *parts, Text *out, Error *err)
{
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i), *text = json_object_get(part, "text");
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

/* Most templates leave out, without a word, a message whose role they do not know. */
static bool is_misspelt(const char *role)
{
    return !role[0] || role[strspn(role, "abcdefghijklmnopqrstuvwxyz0123456789_-")] ||
           string_is(role, "human") || string_is(role, "gpt");
}

static Status normalize(json_t *message, Error *err)
{
    const char *role = json_member_string(message, "role");
    if (!role)
        return bad_input(err,
                         "expected an object such as {\"role\": \"user\", \"content\": \"...\"}");
    if (is_misspelt(role))
        return bad_input(err, "\"role\" is \"%.60s\"; write system, user, assistant or tool", role);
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

Status messages_read(const RowReader *reader, const char *field, json_t **out, Error *err)
{
    const json_t *list = row_reader_field(reader, field);
    if (!json_array_size(list))
        return bad_input(err, "%s: field \"%s\" is %s; expected a list of messages",
                         row_reader_where(reader), field,
                         json_is_array(list) ? "empty" : json_kind(list));
    json_t *messages = json_deep_copy(list);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (normalize(json_array_get(messages, i), err)) {
            json_decref(messages);
            return error_wrap(BAD_INPUT, err, "%s: field \"%s\", message %zu",
                              row_reader_where(reader), field, i + 1);
        }
    }
    *out = messages;
    return OK;
}

Status messages_read_variables(const RowReader *reader, json_t *variables, Error *err)
{
    json_t *tools = row_reader_field(reader, "tools");
    json_t *others = row_reader_field(reader, "chat_template_kwargs");
    if (tools && !json_is_null(tools)) {
        /* Data sets store them as JSON text, since their schemas differ from row to row. */
        tools = json_is_string(tools) ? json_loads(json_string_value(tools), 0, NULL)
                                      : json_incref(tools);
        bool is_list = json_is_array(tools);
        json_object_set_new(variables, "tools", tools);
        if (!is_list)
            return bad_input(err, "%s: field \"tools\" must be a list, or a list as JSON text",
                             row_reader_where(reader));
    }
    if (others && !json_is_null(others) && json_object_update(variables, others))
        return bad_input(err, "%s: field \"chat_template_kwargs\" is %s; expected an object",
                         row_reader_where(reader), json_kind(others));
    return OK;
}

json_t *messages_from_transcript(Slice text)
{
    static const char *const ROLES[] = {"user", "assistant"};
    const Slice labels[] = {slice_from("\n\nHuman:"), slice_from("\n\nAssistant:")};
    text = slice_trimmed(text);
    if (!slice_starts_with(text, slice_from("Human:")) || !slice_ends_with(text, labels[1]))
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
