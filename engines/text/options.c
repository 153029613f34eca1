#include "engines/text/options.h"

#include <math.h>

bool is_count(const json_t *value)
{
    double number = json_number_value(value);
    return json_is_number(value) && number >= 0 && number <= INT32_MAX && number == floor(number);
}

Slice json_slice(const json_t *string)
{
    return json_is_string(string) ? (Slice){json_string_value(string), json_string_length(string)}
                                  : slice_from("");
}

static bool is_character(Slice text)
{
    size_t end = 0;
    if (text.length)
        utf8_next(text, &end);
    return end > 0 && end == text.length;
}

/* What the value should be, or NULL if it is that. */
static const char *unmet_type(const json_t *value, OptionType type)
{
    switch (type) {
    case OPTION_FLAG: return json_is_boolean(value) ? NULL : "true or false";
    case OPTION_NUMBER: return json_is_number(value) ? NULL : "a number";
    case OPTION_COUNT: return is_count(value) ? NULL : "a whole number, 0 or more";
    case OPTION_STRING: return json_is_string(value) ? NULL : "a string";
    case OPTION_CHARACTER: return is_character(json_slice(value)) ? NULL : "one character";
    case OPTION_LIST: return json_is_array(value) ? NULL : "a list";
    case OPTION_OBJECT: return json_is_object(value) ? NULL : "an object";
    }
    return NULL;
}

static Status check_option(const json_t *object, const Option *option, Error *err)
{
    const json_t *value = option_get(object, option->name);
    if (!value)
        return option->required ? bad_input(err, "'%s' is missing", option->name) : OK;
    const char *expected = unmet_type(value, option->type);
    if (expected)
        return bad_input(err, "'%s' must be %s", option->name, expected);
    if (option->choices && option_choice(object, option->name, option->choices, -1) < 0)
        return bad_input(err, "%s '%s' is not supported", option->name, json_string_value(value));
    return OK;
}

Status options_check(const json_t *object, const Option *known, Error *err)
{
    if (!json_is_object(object))
        return bad_input(err, "expected an object");
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)object, name, value)
    {
        const Option *option = known;
        while (option->name && !string_is(option->name, name))
            option++;
        if (!option->name && !string_is(name, "type") && !json_is_null(value))
            return bad_input(err, "option '%s' is not supported", name);
    }
    for (const Option *option = known; option->name; option++)
        TRY(check_option(object, option, err));
    return OK;
}

json_t *option_get(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

bool option_flag(const json_t *object, const char *name, bool otherwise)
{
    const json_t *value = option_get(object, name);
    return value ? json_is_true(value) : otherwise;
}

int32_t option_count(const json_t *object, const char *name, int32_t otherwise)
{
    const json_t *value = option_get(object, name);
    return is_count(value) ? (int32_t)json_number_value(value) : otherwise;
}

Slice option_string(const json_t *object, const char *name, const char *otherwise)
{
    const json_t *value = option_get(object, name);
    return value ? json_slice(value) : slice_from(otherwise);
}

int option_choice(const json_t *object, const char *name, const char *const *choices, int otherwise)
{
    const char *value = json_member_string(object, name);
    for (int i = 0; choices[i]; i++)
        if (string_is(value, choices[i]))
            return i;
    return otherwise;
}
