#include "actors/config/values.h"

#include <assert.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "actors/config/gpu_range.h"
#include "actors/config/items.h"
#include "base/memory.h"
#include "engines/store/listing.h"

enum { MAX_NUMBER_TEXT = 64 };

static int word_index(const char *const *words, const char *text)
{
    for (int i = 0; words && words[i]; i++)
        if (text[0] && strcasecmp(words[i], text) == 0)
            return i;
    return -1;
}

/* YAML's spellings of a boolean become "true" and "false". */
static const char *canonical(const char *text)
{
    int truth = yaml_boolean(text);
    return truth < 0 ? text : truth ? "true" : "false";
}

/* Decimal only. *whole is the exact value if that is an integer from 0 to INT64_MAX, else -1. */
static bool parse_number(const char *text, double *number, int64_t *whole)
{
    char digits[MAX_NUMBER_TEXT] = {0}, *end;
    if (strlen(text) >= sizeof digits || text[strspn(text, "0123456789+-.eE_")])
        return false;
    for (size_t n = 0; *text; text++)
        if (*text != '_')
            digits[n++] = *text;
    *number = strtod(digits, &end);
    if (end == digits || *end)
        return false;
    errno = 0;
    *whole = strtoll(digits, &end, 10);
    if (*end || errno)
        *whole = *number == floor(*number) && fabs(*number) < 0x1p53 ? (int64_t)*number : -1;
    return true;
}

static bool in_range(const Range *range, double number)
{
    return (range->above_min ? number > range->min : number >= range->min) &&
           (range->below_max ? number < range->max : number <= range->max);
}

static bool parse_real(const KeySpec *spec, const char *text, double *out)
{
    if (spec->word && strcasecmp(text, spec->word) == 0) {
        *out = FROM_MODEL;
        return true;
    }
    int64_t whole;
    return parse_number(text, out, &whole) && in_range(&spec->range, *out);
}

/* -1 if the text is no integer in the key's range. */
static int64_t parse_integer(const KeySpec *spec, const char *text)
{
    if (spec->word && strcasecmp(text, spec->word) == 0)
        return word_value(spec);
    double number;
    int64_t whole;
    return parse_number(text, &number, &whole) && in_range(&spec->range, number) ? whole : -1;
}

static char *expand_home(const char *path)
{
    const char *home = getenv("HOME");
    if (!home || !starts_with(path, "~/"))
        return string_copy(path);
    Text expanded = {0};
    text_append_lossy(&expanded, home, strlen(home));
    text_appendf(&expanded, "%s", path + 1);
    return expanded.data;
}

/* Stores a scalar, or the next item of a list. */
static bool store_item(const KeySpec *spec, const char *text, int index, void *field)
{
    switch (spec->type) {
    case TYPE_INT: return (*(int *)field = (int)parse_integer(spec, text)) >= 0;
    case TYPE_INT64: return (*(int64_t *)field = parse_integer(spec, text)) >= 0;
    case TYPE_NUMBER:
    case TYPE_NUMBER_PAIR: return parse_real(spec, text, (double *)field + index);
    case TYPE_BOOL:
        *(bool *)field = string_is(canonical(text), "true");
        return *(bool *)field || string_is(canonical(text), "false");
    case TYPE_CHOICE: return (*(int *)field = word_index(spec->choices, canonical(text))) >= 0;
    case TYPE_STRING: *(char **)field = string_copy(text); return text[0];
    case TYPE_PATH: *(char **)field = expand_home(text); return text[0];
    case TYPE_STRINGS: names_add(field, text); return text[0];
    case TYPE_TOKENS:
        tokens_push(field, (int32_t)parse_integer(spec, text));
        return parse_integer(spec, text) >= 0;
    case TYPE_GPUS: return gpu_range_parse(text, index, field);
    default: return false;
    }
}

size_t field_size(KeyType type)
{
    switch (type) {
    case TYPE_INT:
    case TYPE_CHOICE: return sizeof(int);
    case TYPE_INT64: return sizeof(int64_t);
    case TYPE_NUMBER: return sizeof(double);
    case TYPE_NUMBER_PAIR: return 2 * sizeof(double);
    case TYPE_BOOL: return sizeof(bool);
    case TYPE_STRING:
    case TYPE_VARIABLES:
    case TYPE_PATH: return sizeof(char *);
    case TYPE_STRINGS: return sizeof(StringList);
    case TYPE_TOKENS: return sizeof(Tokens);
    case TYPE_GPUS: return sizeof(GpuRange);
    case TYPE_ITEMS: return sizeof(ItemList);
    default: return 0;
    }
}

static bool is_list(const KeySpec *spec)
{
    return spec->type == TYPE_STRINGS || spec->type == TYPE_TOKENS || spec->type == TYPE_GPUS;
}

static Status refuse_value(const Key *key, const char *before, const char *got, Error *err)
{
    const char *forms = key->spec->unsupported_forms;
    Text expected = {0}, shown = {0};
    value_describe(key->spec, &expected);
    text_append_lossy(&shown, got, strnlen(got, 100));
    error_set(err, "%s must be %s, not %s%s%s%s%s", key->name, expected.data, before, shown.data,
              before, forms ? "; " : "", forms ? forms : "");
    text_free(&shown);
    text_free(&expected);
    return BAD_INPUT;
}

static Status check_shape(const Key *key, const Setting *setting, Error *err)
{
    const KeySpec *spec = key->spec;
    bool is_text =
        spec->type == TYPE_STRING || spec->type == TYPE_STRINGS || spec->type == TYPE_GPUS;
    if (setting->shape == SHAPE_EMPTY_MAP || !string_is(setting->key, key->name))
        return refuse_value(key, "", is_text ? "a map (quote text that holds a colon)" : "a map",
                            err);
    if (setting->shape == SHAPE_NESTED_LIST)
        return refuse_value(key, "",
                            is_text ? "a list of maps, lists or nulls (quote each text)"
                                    : "a list of maps, lists or nulls",
                            err);
    if (spec->type == TYPE_NUMBER_PAIR)
        return setting->values.n == 2
                   ? OK
                   : refuse_value(key, "", setting->values.n < 2 ? "fewer" : "more", err);
    if (setting->shape == SHAPE_LIST && !is_list(spec))
        return refuse_value(key, "", is_text ? "a list (quote text that starts with [)" : "a list",
                            err);
    if (setting->values.n > MAX_LIST_ITEMS && spec->type != TYPE_GPUS)
        return bad_input(err, "%s has more than the limit of %d items", key->name, MAX_LIST_ITEMS);
    return OK;
}

Status value_read(const Key *key, const Setting *setting, Config *config, Error *err)
{
    TRY(check_shape(key, setting, err));
    for (int i = 0; i < setting->values.n; i++) {
        const char *text = setting->values.items[i];
        if (store_item(key->spec, text, i, field_of(key, config)))
            continue;
        if (word_index(key->spec->unsupported_choices, canonical(text)) < 0)
            return refuse_value(key, "\"", text, err);
        Text choices = {0};
        value_describe(key->spec, &choices);
        error_set(err, "%s: %s is not supported by this version; use %s", key->name, text,
                  choices.data);
        text_free(&choices);
        return BAD_INPUT;
    }
    return OK;
}

void value_free(const Key *key, Config *config)
{
    KeyType type = key->spec->type;
    void *field = field_of(key, config);
    if (type == TYPE_STRING || type == TYPE_PATH || type == TYPE_VARIABLES)
        free(*(char **)field);
    else if (type == TYPE_STRINGS)
        string_list_free(field);
    else if (type == TYPE_TOKENS)
        tokens_free(field);
    memset(field, 0, field_size(type));
}

void value_set_default(const Key *key, Config *config)
{
    const KeySpec *spec = key->spec;
    char *items = string_copy(key_fallback(key, config)), *rest = NULL;
    if (!items)
        return;
    int index = 0;
    for (char *item = strtok_r(items, ", ", &rest); item; item = strtok_r(NULL, ", ", &rest)) {
        bool valid = store_item(spec, item, index++, field_of(key, config));
        assert(valid);
    }
    free(items);
}

void value_inherit(const Key *key, Config *config)
{
    KeyType type = key->spec->type;
    void *field = field_of(key, config), *source = field_of(key->parent, config);
    if (type == TYPE_STRING || type == TYPE_PATH) {
        *(char **)field = string_copy(*(char **)source);
    } else if (type == TYPE_STRINGS) {
        const StringList *list = source;
        for (int i = 0; i < list->n; i++)
            names_add(field, list->items[i]);
    } else if (type == TYPE_TOKENS) {
        *(Tokens *)field = tokens_copy(source);
    } else {
        memcpy(field, source, field_size(type));
    }
}

bool value_is(const Key *key, const Config *config, const char *wanted)
{
    Text value = {0};
    value_format(key, config, &value);
    bool same = string_is(value.data, wanted);
    text_free(&value);
    return same;
}

bool value_is_default(const Key *key, const Config *config)
{
    Key fresh = *key; /* With a field of its own, outside the config. */
    fresh.item = alloc_zeroed(1, field_size(key->spec->type));
    fresh.offset = 0;
    value_set_default(&fresh, (Config *)config);
    Text fallback = {0};
    value_format(&fresh, config, &fallback);
    bool is_default = value_is(key, config, fallback.data);
    text_free(&fallback);
    value_free(&fresh, (Config *)config);
    free(fresh.item);
    return is_default;
}

bool value_follows_parent(const Key *key, const Config *config)
{
    if (!key->parent)
        return false;
    Text inherited = {0};
    value_format(key->parent, config, &inherited);
    bool follows = value_is(key, config, inherited.data);
    text_free(&inherited);
    return follows;
}

static bool condition_holds(const Key *key, const Config *config)
{
    for (const Key *const *other = key->unless_set; *other; other++)
        if (!value_is(*other, config, "null"))
            return false;
    const Key *stand_in = key->unused_if_key->stand_in;
    return value_is(key->unused_if_key, config, key->unused_if_value) &&
           (!stand_in || value_is(stand_in, config, "null"));
}

const Key *value_unused_by(const Key *key, const Config *config)
{
    const Key *outermost = NULL;
    for (; key->unused_if_key; key = key->unused_if_key)
        if (condition_holds(key, config))
            outermost = key;
    return outermost;
}

bool value_is_used(const Key *key, const Config *config)
{
    return key->spec->type != TYPE_UNSUPPORTED && key->algorithms & run_bits(config) &&
           !value_unused_by(key, config);
}

bool value_is_harmless(const KeySpec *spec, const Setting *setting)
{
    if (setting->shape != SHAPE_SCALAR)
        return setting->shape != SHAPE_NESTED_LIST && setting->values.n == 0;
    if (!spec->fallback)
        return false;
    const char *text = setting->values.items[0];
    double given, harmless;
    int64_t whole;
    if (parse_number(text, &given, &whole) && parse_number(spec->fallback, &harmless, &whole))
        return given == harmless;
    return strcasecmp(canonical(text), spec->fallback) == 0;
}
