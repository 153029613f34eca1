#include "engines/data/fields.h"

#include <stdlib.h>
#include <string.h>

#include "engines/text/options.h"

static json_t *member(const json_t *parent, const char *name)
{
    if (!json_is_array(parent))
        return json_object_get(parent, name);
    bool is_index = name[0] && !name[strspn(name, "0123456789")];
    return is_index ? json_array_get(parent, strtoull(name, NULL, 10)) : NULL;
}

Field field_at(const RowReader *reader, const char *path)
{
    json_t *value = row_reader_field(reader, path);
    if (!value && strchr(path, '.')) {
        char *names = string_copy(path), *rest = names;
        value = row_reader_field(reader, strsep(&rest, "."));
        while (value && rest)
            value = member(value, strsep(&rest, "."));
        free(names);
    }
    return (Field){path, value};
}

bool field_is_set(Field field)
{
    return field.value && !json_is_null(field.value);
}

bool field_is_blank(Field field)
{
    return !field_is_set(field) ||
           (json_is_string(field.value) && !json_string_length(field.value));
}

Slice field_text(Field field)
{
    return json_slice(field.value);
}

Field field_find(const RowReader *reader, const char *named, const char *const usual[])
{
    if (named)
        return field_at(reader, named);
    Field found = {usual[0]};
    for (; *usual && !field_is_set(found); usual++) {
        Field field = field_at(reader, *usual);
        if (field_is_set(field) || (field.value && !found.value))
            found = field;
    }
    return found;
}

Status field_missing(const RowReader *reader, const char *name, const char *key, Error *err)
{
    Error cause;
    row_reader_missing(reader, name, &cause);
    return bad_input(err, "%s; name the field that holds it with data.fields.%s", cause.message,
                     key);
}

Status field_mistyped(const RowReader *reader, Field field, const char *expected, Error *err)
{
    if (!field.value)
        return row_reader_missing(reader, field.name, err);
    bool is_empty = json_is_array(field.value) && !json_array_size(field.value);
    return refuse_row(reader, err, "field \"%s\" is %s; expected %s", field.name,
                      is_empty ? "empty" : json_kind(field.value), expected);
}

Status field_append(const RowReader *reader, Field field, Text *out, Error *err)
{
    if (json_is_number(field.value) || json_is_boolean(field.value)) {
        Text digits = json_serialized(field.value);
        slice_append(out, slice_of(&digits));
        text_free(&digits);
        return OK;
    }
    slice_append(out, field_text(field));
    return json_is_string(field.value) ? OK : field_mistyped(reader, field, "a string", err);
}

size_t template_name_length(const char *text)
{
    size_t length = text[0] == '{' ? strcspn(text + 1, "{}\"':,\\ \n") : 0;
    return length && text[length + 1] == '}' ? length : 0;
}

bool is_doubled_brace(const char *text)
{
    return starts_with(text, "{{") || starts_with(text, "}}");
}

bool prompt_template_names_a_field(const char *template)
{
    for (; *template; template += 1 + is_doubled_brace(template))
        if (template_name_length(template))
            return true;
    return false;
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
    bool is_field = name.length && field_at(reader, name.data).value;
    text_free(&name);
    if (!is_field)
        return OK;
    return bad_input(err,
                     "%s: prompt_template has %.*s; write a field as {name}, with no space or "
                     "format, and {{ and }} for braces",
                     row_reader_where(reader), (int)length + 2, at);
}

Status prompt_template_fill(const char *template, const RowReader *reader, Text *out, Error *err)
{
    for (const char *at = template; *at;) {
        size_t length = template_name_length(at);
        if (!length) {
            TRY(refuse_near_field(at, reader, err));
            text_append(out, at, 1);
            at += 1 + is_doubled_brace(at);
            continue;
        }
        Text name = text_from(at + 1, length);
        Status status = field_append(reader, field_at(reader, name.data), out, err);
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
