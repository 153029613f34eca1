#include "actors/rewards/question.h"

#include <stdlib.h>
#include <string.h>

#include "engines/text/chat.h"

static json_t *parsed(const Text *text)
{
    return json_loadb(text->data, text->length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
}

static json_t *label_of(const Row *row)
{
    if (!row->label.data)
        return json_null();
    return row->label_is_json ? parsed(&row->label) : json_from_text(&row->label);
}

static json_t *joined(const Text *start, const Text *end)
{
    Text both = text_from(start->data, start->length);
    text_append(&both, end->data, end->length);
    json_t *string = json_from_text(&both);
    text_free(&both);
    return string;
}

static json_t *last_question(const json_t *messages)
{
    for (size_t i = json_array_size(messages); i-- > 0;) {
        const json_t *message = json_array_get(messages, i);
        Slice content = message_content(message);
        if (string_is(json_member_string(message, "role"), "user"))
            return json_stringn(content.bytes, content.length);
    }
    return json_string("");
}

static Text plain_history(const Row *row, const json_t *messages)
{
    if (!row->conversation.length)
        return text_from(row->prompt.data, row->prompt.length);
    Text history = {0};
    for (size_t i = 0; i < json_array_size(messages); i++) {
        slice_append(&history, message_content(json_array_get(messages, i)));
        text_append(&history, "\n\n", 2);
    }
    return history;
}

static json_t *turn(const char *role, const Text *content)
{
    return json_pack("{ssso}", "role", role, "content", json_from_text(content));
}

json_t *question_create(const Row *row, const Text *response, const Tokens *reply,
                        const Tokenizer *tokenizer, int64_t step, int64_t steps)
{
    json_t *messages = row->conversation.length ? parsed(&row->conversation)
                                                : json_pack("[o]", turn("user", &row->prompt));
    json_t *ids = json_array();
    for (int i = 0; i < reply->n; i++)
        json_array_append_new(ids, json_integer(reply->ids[i]));
    Text history = plain_history(row, messages), marked = {0};
    tokenizer_decode_all(tokenizer, reply->ids, reply->n, &marked);
    /* clang-format off */
    json_t *question = json_pack("{so so so so so so so so sI sI so sb sb}",
        "prompt", last_question(messages),
        "response", json_from_text(response),
        "label", label_of(row),
        "text", joined(&history, response),
        "rendered_prompt", json_from_text(&row->prompt),
        "query", joined(&row->prompt, &marked),
        "messages", messages,
        "response_ids", ids,
        "step", (json_int_t)step,
        "steps", (json_int_t)steps,
        "row", row->extra.length ? parsed(&row->extra) : json_object(),
        "is_chat", row->conversation.length > 0,
        "has_messages", row->has_messages);
    /* clang-format on */
    json_array_append_new(messages, turn("assistant", response));
    text_free(&marked);
    text_free(&history);
    return question;
}

json_t *question_field(const json_t *question, const char *name)
{
    json_t *row = json_object_get(question, "row"), *value = json_object_get(question, name);
    if (value || (value = json_object_get(row, name)))
        return value;
    char *names = string_copy(name), *rest = names;
    const char *first = strsep(&rest, ".");
    value = string_is(first, "row") ? row : json_object_get(row, first);
    while (value && rest)
        value = json_object_get(value, strsep(&rest, "."));
    free(names);
    return value;
}

json_t *questions_column(const json_t *questions, const char *name)
{
    json_t *column = json_array();
    for (size_t i = 0; i < json_array_size(questions); i++)
        json_array_append(column, json_object_get(json_array_get(questions, i), name));
    return column;
}
