#include "actors/rewards/template.h"

#include <stdlib.h>
#include <string.h>

#include "actors/rewards/question.h"
#include "base/memory.h"
#include "engines/data/fields.h"

static const char *const PLURALS[][2] = {
    {"{prompts}", "prompt"}, {"{responses}", "response"}, {"{labels}", "label"},
    {"{texts}", "text"},     {"{queries}", "query"},      {"{conversations}", "messages"},
    {"{rows}", "row"},
};

static const char *singular_of(const char *string)
{
    for (size_t i = 0; i < LENGTH(PLURALS); i++)
        if (string_is(string, PLURALS[i][0]))
            return PLURALS[i][1];
    return NULL;
}

static Status look_up(const char *brace, const json_t *question, json_t **out, Error *err)
{
    Text name = text_from(brace + 1, template_name_length(brace));
    *out = question_field(question, name.data);
    Status status = *out ? OK
                         : bad_input(err,
                                     "{%s} is not prompt, response, label, text, messages or a "
                                     "field of the row; write {{ and }} for braces",
                                     name.data);
    text_free(&name);
    return status;
}

static Status append_filled(const char *at, const json_t *question, Text *out, Error *err)
{
    while (*at) {
        size_t length = template_name_length(at);
        if (!length) {
            text_append(out, at, 1);
            at += 1 + is_doubled_brace(at);
            continue;
        }
        json_t *value;
        TRY(look_up(at, question, &value, err));
        if (json_is_null(value))
            return bad_input(err, "the row has no value for %.*s", (int)length + 2, at);
        Text text = json_is_string(value)
                        ? text_from(json_string_value(value), json_string_length(value))
                        : json_serialized(value);
        text_append(out, text.data, text.length);
        text_free(&text);
        at += length + 2;
    }
    return OK;
}

Status template_fill_text(const char *template, const json_t *question, json_t **out, Error *err)
{
    Text text = {0};
    Status status = append_filled(template, question, &text, err);
    *out = status ? NULL : json_from_text(&text);
    text_free(&text);
    return status;
}

static Status fill_string(const char *string, const json_t *questions, json_t **out, Error *err)
{
    const json_t *first = json_array_get(questions, 0);
    size_t length = template_name_length(string);
    if (!length || string[length + 2])
        return template_fill_text(string, first, out, err);
    if (singular_of(string)) {
        *out = questions_column(questions, singular_of(string));
        return OK;
    }
    TRY(look_up(string, first, out, err));
    json_incref(*out);
    return OK;
}

/* NOLINTBEGIN(misc-no-recursion): a config's nesting is capped. */
Status template_fill_body(const json_t *template, const json_t *questions, json_t **out, Error *err)
{
    if (json_is_string(template))
        return fill_string(json_string_value(template), questions, out, err);
    Status status = OK;
    json_t *member, *filled;
    const char *key;
    *out = json_copy((json_t *)template);
    json_object_foreach((json_t *)template, key, member)
    {
        if (!status && !(status = template_fill_body(member, questions, &filled, err)))
            json_object_set_new(*out, key, filled);
    }
    for (size_t i = 0; i < json_array_size(template) && !status; i++)
        if (!(status = template_fill_body(json_array_get(template, i), questions, &filled, err)))
            json_array_set_new(*out, i, filled);
    if (status) {
        json_decref(*out);
        *out = NULL;
    }
    return status;
}

int template_names(const json_t *template)
{
    const char *string = json_string_value(template), *key;
    if (string)
        return singular_of(string) ? NAMES_ALL : prompt_template_names_a_field(string) * NAMES_ONE;
    int names = 0;
    json_t *member;
    json_object_foreach((json_t *)template, key, member) names |= template_names(member);
    for (size_t i = 0; i < json_array_size(template); i++)
        names |= template_names(json_array_get(template, i));
    return names;
}
/* NOLINTEND(misc-no-recursion) */
