#include "engines/data/json_values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engines/text/options.h"

json_t *json_in_cell(const char *text, size_t length)
{
    Error ignored;
    if (json_check_limits(text, length, MAX_ROW_VALUES, &ignored))
        return NULL;
    return json_loadb(text, length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
}

const char *json_kind(const json_t *value)
{
    switch (json_typeof(value)) {
    case JSON_OBJECT: return "an object";
    case JSON_ARRAY: return "a list";
    case JSON_STRING: return "a string";
    case JSON_NULL: return "null";
    default: return json_is_number(value) ? "a number" : "a boolean";
    }
}

Text json_serialized(const json_t *value)
{
    char *dump = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_t *again = json_loads(dump, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (!json_equal(value, again)) {
        free(dump);
        dump = json_dumps(value, JSON_ENCODE_ANY);
    }
    Text text = text_from(dump, strlen(dump));
    json_decref(again);
    free(dump);
    return text;
}

json_t *json_as_list(const json_t *value)
{
    json_t *list = json_is_string(value)
                       ? json_in_cell(json_string_value(value), json_string_length(value))
                       : json_incref((json_t *)value);
    if (json_is_array(list))
        return list;
    json_decref(list);
    return NULL;
}

bool json_as_number(const json_t *value, double *out)
{
    if (!json_is_string(value)) {
        *out = json_number_value(value);
        return json_is_number(value);
    }
    Slice text = slice_trimmed(json_slice(value));
    char *end;
    *out = strtod(text.bytes, &end);
    return text.length && end == text.bytes + text.length && isfinite(*out);
}
