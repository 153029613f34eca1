#include "base/json.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/memory.h"

enum { MAX_FILE_BYTES = 256 << 20, MAX_DEPTH = 2048 };

Status json_check_limits(const char *text, size_t length, size_t max_values, Error *err)
{
    size_t n_values = 0, depth = 0;
    bool quoted = false;
    for (size_t i = 0; i < length; i++) {
        char byte = text[i];
        quoted ^= byte == '"';
        if (quoted) {
            i += byte == '\\';
            continue;
        }
        bool opens = byte == '[' || byte == '{';
        n_values += opens || byte == ',';
        depth += opens;
        depth -= depth && (byte == ']' || byte == '}');
        if (depth > MAX_DEPTH)
            return bad_input(err, "nested deeper than the limit of %d levels", MAX_DEPTH);
        if (n_values > max_values)
            return bad_input(err, "more than the limit of %zu values", max_values);
    }
    return OK;
}

enum { ESCAPE = sizeof "\\ud800" - 1 };
typedef enum { NO_HALF, HIGH_HALF, LOW_HALF } Half;

/* Which half of a surrogate pair the escape at the start of `text` is. */
static Half half_at(const char *text)
{
    if (!starts_with(text, "\\u") || strspn(text + 2, "0123456789abcdefABCDEF") < 4 ||
        tolower(text[2]) != 'd' || text[3] < '8')
        return NO_HALF;
    return tolower(text[3]) < 'c' ? HIGH_HALF : LOW_HALF;
}

/* These three append what starts at `at`, and return its length there. */
static size_t copy_escape(Text *out, const char *at)
{
    Half half = half_at(at);
    bool is_pair = half == HIGH_HALF && half_at(at + ESCAPE) == LOW_HALF;
    size_t n = half ? (size_t)ESCAPE << is_pair : 2;
    text_append(out, half && !is_pair ? "\\ufffd" : at, n);
    return n;
}

static size_t copy_quoted(Text *out, const char *at)
{
    if (*at == '\\')
        return copy_escape(out, at);
    size_t run = strcspn(at, "\"\\"), n = MAX(run, 1);
    text_append(out, at, n);
    return n;
}

static size_t copy_word(Text *out, const char *at)
{
    size_t run = strcspn(at, "\"[]{},: \t\r\n"), n = MAX(run, 1);
    char *end = NULL;
    double number = n > 1 ? strtod(at, &end) : 0;
    if (isfinite(number) || end != at + n)
        text_append(out, at, n);
    else if (isnan(number))
        text_append(out, "null", strlen("null"));
    else
        text_appendf(out, "\"%sInfinity\"", number < 0 ? "-" : "");
    return n;
}

json_t *json_parse_python(const char *text, size_t length, size_t flags)
{
    Text strict = text_from("", 0);
    bool quoted = false;
    for (size_t i = 0, n; i < length; i += n) {
        n = (quoted ? copy_quoted : copy_word)(&strict, text + i);
        quoted ^= text[i] == '"';
    }
    json_t *value = json_loadb(strict.data, strict.length, flags, NULL);
    text_free(&strict);
    return value;
}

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

/* Jansson quotes the word that it stopped at, but of -Infinity it reads only the sign. */
static bool stopped_at_nonfinite(const char *text, const json_error_t *problem)
{
    return strstr(problem->text, "'NaN'") || strstr(problem->text, "'Infinity'") ||
           starts_with(text + problem->position, "Infinity");
}

static Status parse_object(const Text *content, const char *path, json_t **out, Error *err)
{
    if (starts_with(content->data, "\xFF\xFE") || starts_with(content->data, "\xFE\xFF"))
        return bad_input(err, "%s: the file is UTF-16; save it as UTF-8", path);
    if (json_check_limits(content->data, content->length, MAX_JSON_VALUES, err))
        return error_wrap(BAD_INPUT, err, "%s", path);
    size_t mark = starts_with(content->data, "\xEF\xBB\xBF") ? 3 : 0;
    json_error_t problem;
    *out = parse(content->data + mark, content->length - mark, &problem);
    if (!*out)
        return bad_input(
            err, "%s:%d: not valid JSON: %s", path, problem.line,
            stopped_at_nonfinite(content->data + mark, &problem)
                ? "JSON has no NaN or Infinity, so write a finite number or remove the setting"
                : problem.text);
    if (json_is_object(*out))
        return OK;
    json_decref(*out);
    *out = NULL;
    return bad_input(err, "%s: expected a JSON object", path);
}

Status json_read_object(const char *path, json_t **out, Error *err)
{
    Text content;
    *out = NULL;
    TRY(file_read(path, MAX_FILE_BYTES, &content, err));
    Status status = parse_object(&content, path, out, err);
    text_free(&content);
    return status;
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

json_t *json_from_string(const char *string)
{
    return string ? json_from_text(&(Text){(char *)string, strlen(string)}) : json_null();
}
