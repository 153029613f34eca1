#include "base/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"

enum { MAX_FILE_BYTES = 256 << 20 };

/* Jansson caps nesting when it parses, which bounds this recursion. */
static json_t *with_integers(json_t *value) // NOLINT(misc-no-recursion)
{
    double number = json_real_value(value);
    if (json_is_real(value) && number == floor(number) && fabs(number) < 0x1p53)
        return json_integer((json_int_t)number);
    json_t *copy = json_copy(value), *member;
    const char *key;
    json_object_foreach(value, key, member) json_object_set_new(copy, key, with_integers(member));
    for (size_t i = 0; i < json_array_size(value); i++)
        json_array_set_new(copy, i, with_integers(json_array_get(value, i)));
    return copy;
}

/* Model files hold integers past 64 bits, which Jansson takes only if it makes reals of all. */
static json_t *parse(const char *text, size_t length, json_error_t *problem)
{
    json_t *value = json_loadb(text, length, JSON_ALLOW_NUL, problem);
    if (value || json_error_code(problem) != json_error_numeric_overflow)
        return value;
    json_t *reals = json_loadb(text, length, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, problem);
    value = with_integers(reals);
    json_decref(reals);
    return value;
}

Status json_read_object(const char *path, json_t **out, Error *err)
{
    Text content;
    TRY(file_read(path, MAX_FILE_BYTES, &content, err));
    size_t mark = starts_with(content.data, "\xEF\xBB\xBF") ? 3 : 0;
    json_error_t problem;
    *out = parse(content.data + mark, content.length - mark, &problem);
    text_free(&content);
    if (!*out)
        return bad_input(err, "%s:%d: not valid JSON: %s", path, problem.line, problem.text);
    if (json_is_object(*out))
        return OK;
    json_decref(*out);
    *out = NULL;
    return bad_input(err, "%s: expected a JSON object", path);
}

Status json_write_object(const char *path, const json_t *object, Error *err)
{
    char *dump = json_dumps(object, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    char *content = string_format("%s\n", dump);
    Status status = file_write(path, content, strlen(content), err);
    free(content);
    free(dump);
    return status;
}

bool json_write_line(FILE *file, const json_t *value)
{
    return json_dumpf(value, file, JSON_REAL_PRECISION(9)) == 0 && fputc('\n', file) != EOF;
}

const char *json_member_string(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

json_t *json_from_text(const Text *text)
{
    Text valid = {0};
    text_append_lossy(&valid, text->data, text->length);
    json_t *string = json_stringn_nocheck(valid.data, valid.length);
    text_free(&valid);
    return string;
}
