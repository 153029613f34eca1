#include "engines/text/jinja/value.h"

#include <string.h>

#include "base/memory.h"

Value make_undefined(Slice name)
{
    return (Value){VALUE_UNDEFINED, .string = name};
}

Value make_none(void)
{
    return (Value){VALUE_NONE};
}

Value make_bool(bool truth)
{
    return (Value){VALUE_BOOL, .integer = truth};
}

Value make_int(int64_t integer)
{
    return (Value){VALUE_INT, .integer = integer};
}

Value make_float(double real)
{
    return (Value){VALUE_FLOAT, .real = real};
}

Value make_string(Slice string)
{
    return (Value){VALUE_STRING, .string = string};
}

Value make_built(const Builder *builder)
{
    return make_string(builder_slice(builder));
}

Value make_list(Runtime *rt, ValueKind kind)
{
    return (Value){kind, .list = runtime_alloc(rt, sizeof(List))};
}

Value make_dict(Runtime *rt, ValueKind kind)
{
    return (Value){kind, .dict = runtime_alloc(rt, sizeof(Dict))};
}

void list_push(Runtime *rt, List *list, Value item)
{
    runtime_spend(rt, 1);
    list->items = runtime_grow(rt, list->items, &list->capacity, list->n, list->n + 1, sizeof item);
    list->items[list->n++] = item;
}

void dict_set(Runtime *rt, Dict *dict, Value key, Value value)
{
    Value *slot = dict_find(rt, dict, key);
    if (slot) {
        *slot = value;
        return;
    }
    list_push(rt, &dict->keys, key);
    list_push(rt, &dict->values, value);
}

Value dict_pairs(Runtime *rt, const Dict *dict, ValueKind kind)
{
    Value pairs = make_list(rt, kind);
    for (size_t i = 0; i < dict->keys.n; i++) {
        Value pair = make_list(rt, VALUE_TUPLE);
        list_push(rt, pair.list, dict->keys.items[i]);
        list_push(rt, pair.list, dict->values.items[i]);
        list_push(rt, pairs.list, pair);
    }
    return pairs;
}

bool is_integer(Value value)
{
    return value.kind == VALUE_BOOL || value.kind == VALUE_INT;
}

bool is_numeric(Value value)
{
    return is_integer(value) || value.kind == VALUE_FLOAT;
}

bool is_indexed(Value value)
{
    return value.kind >= VALUE_LIST && value.kind <= VALUE_RANGE;
}

/* Also a view or a generator. */
static bool has_items(Value value)
{
    return value.kind >= VALUE_LIST && value.kind <= VALUE_GENERATOR;
}

bool is_truthy(Value value)
{
    switch (value.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE: return false;
    case VALUE_BOOL:
    case VALUE_INT: return value.integer;
    case VALUE_FLOAT: return value.real != 0;
    case VALUE_STRING: return value.string.length;
    case VALUE_DICT: return value.dict->keys.n;
    default: return !has_items(value) || value.kind == VALUE_GENERATOR || value.list->n;
    }
}

const char *kind_name(Value value)
{
    static const char *const NAMES[] = {
        "an undefined value", "none",   "a boolean",   "an integer", "a float",
        "a string",           "a list", "a tuple",     "a range",    "a view of a dict",
        "a generator",        "a dict", "a namespace", "a loop",     "a macro",
        "a function"};
    return NAMES[value.kind];
}

void refuse_operand(Runtime *rt, const char *action, Value value)
{
    if (value.kind == VALUE_UNDEFINED)
        runtime_fail(rt, "'%.*s' is undefined", SHOWN(value.string));
    runtime_fail(rt, "cannot %s %s", action, kind_name(value));
}

int64_t as_integer(Runtime *rt, Value value)
{
    if (!is_integer(value))
        refuse_operand(rt, "take an integer from", value);
    return value.integer;
}

double as_real(Runtime *rt, Value value)
{
    if (!is_numeric(value))
        refuse_operand(rt, "compute with", value);
    return value.kind == VALUE_FLOAT ? value.real : (double)value.integer;
}

Slice as_string(Runtime *rt, Value value)
{
    if (value.kind != VALUE_STRING)
        refuse_operand(rt, "take a string from", value);
    runtime_scan(rt, value.string);
    return value.string;
}

List as_items(Runtime *rt, Value value)
{
    List items = {0};
    if (value.kind == VALUE_STRING) {
        for (size_t start = 0, end = 0; start < value.string.length; start = end) {
            utf8_next(value.string, &end);
            list_push(rt, &items, make_string(slice_part(value.string, start, end)));
        }
    } else if (value.kind == VALUE_DICT) {
        items = value.dict->keys;
    } else if (has_items(value)) {
        items = *value.list;
        if (value.kind == VALUE_GENERATOR)
            value.list->n = 0;
    } else if (value.kind != VALUE_UNDEFINED) {
        refuse_operand(rt, "loop over", value);
    }
    runtime_spend(rt, items.n);
    return items;
}

size_t length_of(Runtime *rt, Value value)
{
    if (value.kind == VALUE_DICT)
        return value.dict->keys.n;
    if (has_items(value) && value.kind != VALUE_GENERATOR)
        return value.list->n;
    if (value.kind == VALUE_UNDEFINED)
        return 0;
    if (value.kind != VALUE_STRING)
        refuse_operand(rt, "take the length of", value);
    Slice text = as_string(rt, value);
    size_t n = 0;
    for (size_t i = 0; i < text.length; i++)
        n += (text.bytes[i] & 0xC0) != 0x80;
    return n;
}

/* NOLINTBEGIN(misc-no-recursion): runtime_enter caps the depth. */
static Value container_from_json(Runtime *rt, const json_t *json)
{
    Value result = json_is_array(json) ? make_list(rt, VALUE_LIST) : make_dict(rt, VALUE_DICT);
    runtime_enter(rt);
    for (size_t i = 0; i < json_array_size(json); i++)
        list_push(rt, result.list, value_from_json(rt, json_array_get(json, i)));
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)json, key, member)
    {
        list_push(rt, &result.dict->keys, make_string(slice_from(key)));
        list_push(rt, &result.dict->values, value_from_json(rt, member));
    }
    runtime_leave(rt);
    return result;
}

Value value_from_json(Runtime *rt, const json_t *json)
{
    switch (json_typeof(json)) {
    case JSON_STRING:
        return make_string((Slice){json_string_value(json), json_string_length(json)});
    case JSON_INTEGER: return make_int(json_integer_value(json));
    case JSON_REAL: return make_float(json_real_value(json));
    case JSON_TRUE:
    case JSON_FALSE: return make_bool(json_is_true(json));
    case JSON_NULL: return make_none();
    default: return container_from_json(rt, json);
    }
}

Value *dict_find(Runtime *rt, const Dict *dict, Value key)
{
    if (key.kind == VALUE_LIST || key.kind == VALUE_DICT)
        refuse_operand(rt, "make a key of", key);
    for (size_t i = 0; i < dict->keys.n; i++)
        if (values_equal(rt, dict->keys.items[i], key))
            return &dict->values.items[i];
    return NULL;
}

static size_t count_equal_items(Runtime *rt, const List *a, const List *b)
{
    size_t n = 0;
    runtime_enter(rt);
    while (n < MIN(a->n, b->n) && values_equal(rt, a->items[n], b->items[n]))
        n++;
    runtime_leave(rt);
    return n;
}

static bool dicts_equal(Runtime *rt, const Dict *a, const Dict *b)
{
    bool equal = a->keys.n == b->keys.n;
    runtime_enter(rt);
    for (size_t i = 0; equal && i < a->keys.n; i++) {
        const Value *other = dict_find(rt, b, a->keys.items[i]);
        equal = other && values_equal(rt, a->values.items[i], *other);
    }
    runtime_leave(rt);
    return equal;
}

bool values_equal(Runtime *rt, Value a, Value b)
{
    runtime_spend(rt, 1);
    if (is_numeric(a) && is_numeric(b))
        return values_order(rt, a, b) == 0;
    if (a.kind != b.kind)
        return false;
    if (a.kind == VALUE_STRING)
        return a.string.length == b.string.length && slice_equals(as_string(rt, a), b.string);
    if (a.kind == VALUE_DICT)
        return dicts_equal(rt, a.dict, b.dict);
    if (has_items(a) && a.kind != VALUE_GENERATOR)
        return a.list->n == b.list->n && count_equal_items(rt, a.list, b.list) == a.list->n;
    return a.kind <= VALUE_NONE || a.list == b.list;
}

#define SIGN_OF_DIFFERENCE(a, b) (((a) > (b)) - ((a) < (b)))

int values_order(Runtime *rt, Value a, Value b)
{
    if (is_integer(a) && is_integer(b))
        return SIGN_OF_DIFFERENCE(a.integer, b.integer);
    if (is_numeric(a) && is_numeric(b))
        return SIGN_OF_DIFFERENCE(as_real(rt, a), as_real(rt, b));
    if (a.kind == VALUE_UNDEFINED || b.kind == VALUE_UNDEFINED)
        refuse_operand(rt, "order", a.kind == VALUE_UNDEFINED ? a : b);
    if (a.kind != b.kind || a.kind < VALUE_STRING || a.kind > VALUE_TUPLE)
        runtime_fail(rt, "cannot order %s and %s", kind_name(a), kind_name(b));
    if (a.kind == VALUE_STRING) {
        Slice x = as_string(rt, a), y = b.string;
        int order = memcmp(x.bytes, y.bytes, MIN(x.length, y.length));
        return order ? SIGN_OF_DIFFERENCE(order, 0) : SIGN_OF_DIFFERENCE(x.length, y.length);
    }
    size_t same = count_equal_items(rt, a.list, b.list);
    if (same == MIN(a.list->n, b.list->n))
        return SIGN_OF_DIFFERENCE(a.list->n, b.list->n);
    runtime_enter(rt);
    int order = values_order(rt, a.list->items[same], b.list->items[same]);
    runtime_leave(rt);
    return order;
}
/* NOLINTEND(misc-no-recursion) */
