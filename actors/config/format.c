/* Values and their ranges as text. */
#include <assert.h>
#include <float.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "actors/config/gpu_range.h"
#include "actors/config/values.h"

/* The fewest digits that give the same double, with the point that YAML 1.1 needs in "1.0e-05". */
static void format_real(double number, Text *out)
{
    char digits[32];
    for (int precision = DBL_DIG; precision <= DBL_DECIMAL_DIG; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, number);
        if (strtod(digits, NULL) == number)
            break;
    }
    int mantissa = (int)strcspn(digits, "e");
    bool needs_point = digits[mantissa] && !strchr(digits, '.');
    text_appendf(out, "%.*s%s%s", mantissa, digits, needs_point ? ".0" : "", digits + mantissa);
}

/* Escapes what YAML cannot hold, and each of `special`. */
static void format_escaped(const char *string, const char *special, Text *out)
{
    while (*string) {
        utf8proc_int32_t code;
        utf8proc_ssize_t size = utf8proc_iterate((const utf8proc_uint8_t *)string, -1, &code);
        assert(size > 0);
        bool unprintable = code < 0x20 || (code >= 0x7F && code < 0xA0) || code == 0x2028 ||
                           code == 0x2029 || code == 0xFEFF || code == 0xFFFE || code == 0xFFFF;
        if (code < 0x80 && strchr(special, code))
            text_appendf(out, "\\%c", code == '\n' ? 'n' : code);
        else if (unprintable)
            text_appendf(out, "\\u%04X", code);
        else
            text_append(out, string, (size_t)size);
        string += size;
    }
}

static void format_string(const char *string, Text *out)
{
    text_appendf(out, "\"");
    format_escaped(string, "\"\\\n", out);
    text_appendf(out, "\"");
}

static void format_list(KeyType type, const void *field, Text *out)
{
    const StringList *strings = field;
    const Tokens *tokens = field;
    int n = type == TYPE_STRINGS ? strings->n : type == TYPE_TOKENS ? tokens->n : 2;
    text_appendf(out, "[");
    for (int i = 0; i < n; i++) {
        text_appendf(out, "%s", i ? ", " : "");
        if (type == TYPE_STRINGS)
            format_string(strings->items[i], out);
        else if (type == TYPE_TOKENS)
            text_appendf(out, "%d", tokens->ids[i]);
        else
            format_real(((const double *)field)[i], out);
    }
    text_appendf(out, "]");
}

/* A key with no default holds zero while it is not set. */
static bool is_unset(const KeySpec *spec, const void *field)
{
    static const char ZEROS[sizeof(GpuRange)];
    bool is_zero = memcmp(field, ZEROS, field_size(spec->type)) == 0;
    return is_zero && !spec->fallback && !(spec->choices && spec->choices[0][0]);
}

static bool holds_word(const KeySpec *spec, const void *field)
{
    return spec->word && (spec->type == TYPE_NUMBER ? *(const double *)field == FROM_MODEL
                                                    : *(const int *)field == word_value(spec));
}

void value_format(const Key *key, const Config *config, Text *out)
{
    const KeySpec *spec = key->spec;
    const void *field = field_of(key, config);
    if (is_unset(spec, field))
        text_appendf(out, "null");
    else if (holds_word(spec, field))
        text_appendf(out, "%s", spec->word);
    else if (spec->type == TYPE_INT)
        text_appendf(out, "%d", *(const int *)field);
    else if (spec->type == TYPE_INT64)
        text_appendf(out, "%" PRId64, *(const int64_t *)field);
    else if (spec->type == TYPE_NUMBER)
        format_real(*(const double *)field, out);
    else if (spec->type == TYPE_BOOL)
        text_appendf(out, "%s", *(const bool *)field ? "true" : "false");
    else if (spec->type == TYPE_CHOICE)
        text_appendf(out, "%s", spec->choices[*(const int *)field]);
    else if (spec->type == TYPE_STRING || spec->type == TYPE_PATH)
        format_string(*(char *const *)field, out);
    else if (spec->type == TYPE_VARIABLES)
        format_escaped(*(char *const *)field, "", out);
    else if (spec->type == TYPE_ITEMS) /* items_format writes them out. */
        text_appendf(out, "[...]");
    else if (spec->type == TYPE_GPUS)
        gpu_range_format(field, out);
    else
        format_list(spec->type, field, out);
}

static void describe_range(const char *noun, const Range *range, Text *out)
{
    if (range->max == FLT_MAX)
        text_appendf(out, "%s %s %.10g", noun, range->above_min ? "above" : "of at least",
                     range->min);
    else if (range->above_min)
        text_appendf(out, "%s above %.10g, up to %.10g", noun, range->min, range->max);
    else
        text_appendf(out, "%s from %.10g to %s%.10g", noun, range->min,
                     range->below_max ? "below " : "", range->max);
}

void value_describe(const KeySpec *spec, Text *out)
{
    if (spec->word)
        text_appendf(out, "%s or ", spec->word);
    switch (spec->type) {
    case TYPE_INT: describe_range("an integer", &spec->range, out); break;
    case TYPE_INT64: text_appendf(out, "an integer from %g to 2^63 - 1", spec->range.min); break;
    case TYPE_NUMBER: describe_range("a number", &spec->range, out); break;
    case TYPE_NUMBER_PAIR: describe_range("a list of two numbers", &spec->range, out); break;
    case TYPE_BOOL: text_appendf(out, "true or false"); break;
    case TYPE_STRINGS: text_appendf(out, "a list of non-empty strings"); break;
    case TYPE_VARIABLES: text_appendf(out, "a map"); break;
    case TYPE_ITEMS:
        text_appendf(out, "a %s or a list of them: each a %s, or a map", spec->items->noun,
                     spec->items->one_of[0]);
        break;
    case TYPE_TOKENS: text_appendf(out, "a list of token ids"); break;
    case TYPE_GPUS:
        text_appendf(out, "auto or GPUs, as 1, as node and GPU in \"0:1\", as \"0:4-7\" or a list");
        break;
    case TYPE_CHOICE:
        for (const char *const *choice = spec->choices; *choice; choice++)
            if (**choice)
                text_appendf(out, "%s%s", *choice, !choice[1] ? "" : choice[2] ? ", " : " or ");
        break;
    default: text_appendf(out, "a non-empty string");
    }
}
