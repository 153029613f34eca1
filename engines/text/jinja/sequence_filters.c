/* The filters that go through the items of a value. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "engines/text/jinja/builtins.h"
#include "engines/text/jinja/operators.h"
#include "engines/text/jinja/printing.h"

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static Value wrapped(Runtime *rt, ValueKind kind, List items)
{
    Value value = make_list(rt, kind);
    *value.list = items;
    return value;
}

/* Follows a path such as "function.name" or "0"; none is the item itself. */
static Value follow(Runtime *rt, Value item, Value path)
{
    if (path.kind != VALUE_STRING)
        return path.kind == VALUE_NONE ? item : get_item(rt, item, path);
    for (Slice rest = as_string(rt, path);;) {
        const char *dot = memchr(rest.bytes, '.', rest.length);
        Builder part = {rt};
        builder_add(&part, slice_part(rest, 0, dot ? (size_t)(dot - rest.bytes) : rest.length));
        bool is_index = part.length && strspn(part.bytes, "0123456789") == part.length;
        item = get_item(rt, item,
                        is_index ? make_int(strtoll(part.bytes, NULL, 10)) : make_built(&part));
        if (!dot)
            return item;
        rest = slice_part(rest, part.length + 1, rest.length);
    }
}

static List keys_of(Runtime *rt, List items, Value path, bool case_sensitive)
{
    List keys = {0};
    for (size_t i = 0; i < items.n; i++) {
        Value key = follow(rt, items.items[i], path);
        bool folds = key.kind == VALUE_STRING && !case_sensitive;
        list_push(rt, &keys, folds ? recased(rt, key.string, CASE_LOWER) : key);
    }
    return keys;
}

/* A merge sort, as qsort could not survive a comparison that jumps out. */
Value sorted_by(Runtime *rt, List items, List keys, bool descending)
{
    size_t n = MIN(items.n, keys.n);
    size_t *order = runtime_alloc(rt, n * sizeof n), *merged = runtime_alloc(rt, n * sizeof n);
    for (size_t i = 0; i < n; i++)
        order[i] = i;
    for (size_t width = 1; width < n; width *= 2) {
        runtime_spend(rt, n);
        for (size_t start = 0; start < n; start += 2 * width) {
            size_t middle = MIN(start + width, n), end = MIN(middle + width, n);
            for (size_t a = start, b = middle, to = start; to < end; to++) {
                bool takes_b = a == middle || (b < end && values_order(rt, keys.items[order[b]],
                                                                       keys.items[order[a]]) ==
                                                              (descending ? 1 : -1));
                merged[to] = order[takes_b ? b++ : a++];
            }
        }
        memcpy(order, merged, n * sizeof n);
    }
    Value sorted = make_list(rt, VALUE_LIST);
    for (size_t i = 0; i < n; i++)
        list_push(rt, sorted.list, items.items[order[i]]);
    return sorted;
}

static Value sort(const Call *call)
{
    List items = as_items(call->rt, call->self);
    List keys =
        keys_of(call->rt, items, argument_or(call, 2, make_none()), argument_is_true(call, 1));
    /* Keys in lists, as Jinja has them, need no order where they are equal. */
    for (size_t i = 0; i < keys.n; i++) {
        Value boxed = make_list(call->rt, VALUE_LIST);
        list_push(call->rt, boxed.list, keys.items[i]);
        keys.items[i] = boxed;
    }
    return sorted_by(call->rt, items, keys, argument_is_true(call, 0));
}

static Value pairs(const Call *call)
{
    if (call->self.kind != VALUE_DICT)
        refuse_operand(call->rt, "take the pairs of", call->self);
    return dict_pairs(call->rt, call->self.dict, VALUE_GENERATOR);
}

static Value items_of(const Call *call)
{
    return call->self.kind == VALUE_UNDEFINED ? make_list(call->rt, VALUE_GENERATOR) : pairs(call);
}

static Value dictsort(const Call *call)
{
    Runtime *rt = call->rt;
    List items = *pairs(call).list;
    bool by_value = slice_is(to_text(rt, argument_or(call, 1, make_none())), "value");
    List keys = keys_of(rt, items, make_int(by_value), argument_is_true(call, 0));
    return sorted_by(rt, items, keys, argument_is_true(call, 2));
}

static Value extreme(const Call *call)
{
    Runtime *rt = call->rt;
    List items = as_items(rt, call->self);
    List keys = keys_of(rt, items, argument_or(call, 1, make_none()), argument_is_true(call, 0));
    size_t best = 0;
    for (size_t i = 1; i < keys.n; i++)
        if (values_order(rt, keys.items[i], keys.items[best]) == call->builtin->variant)
            best = i;
    return items.n ? items.items[best] : make_undefined(slice_from(call->builtin->name));
}

static Value unique(const Call *call)
{
    Runtime *rt = call->rt;
    List items = as_items(rt, call->self);
    List keys = keys_of(rt, items, argument_or(call, 1, make_none()), argument_is_true(call, 0));
    Dict seen = {0};
    for (size_t i = 0; i < MIN(keys.n, items.n); i++)
        if (!dict_find(rt, &seen, keys.items[i]))
            dict_set(rt, &seen, keys.items[i], items.items[i]);
    return wrapped(rt, VALUE_GENERATOR, seen.values);
}

static List picked_items(const Call *call, size_t path_argument)
{
    return keys_of(call->rt, as_items(call->rt, call->self),
                   argument_or(call, path_argument, make_none()), true);
}

static Value sum(const Call *call)
{
    List items = picked_items(call, 0);
    Value total = argument_or(call, 1, make_int(0));
    for (size_t i = 0; i < items.n; i++)
        total = operate(call->rt, OP_ADD, total, items.items[i]);
    return total;
}

static Value join(const Call *call)
{
    List items = picked_items(call, 1);
    Slice separator = to_text(call->rt, argument_or(call, 0, make_string(slice_from(""))));
    Builder out = {call->rt};
    for (size_t i = 0; i < items.n; i++) {
        builder_repeat(&out, separator, i > 0);
        builder_add(&out, to_text(call->rt, items.items[i]));
    }
    return make_built(&out);
}

static Value length(const Call *call)
{
    return make_int((int64_t)length_of(call->rt, call->self));
}

static Value to_list(const Call *call)
{
    return wrapped(call->rt, VALUE_LIST, as_items(call->rt, call->self));
}

static Value end_item(const Call *call)
{
    bool last = call->builtin->variant, is_generator = call->self.kind == VALUE_GENERATOR;
    if (last && is_generator)
        refuse_operand(call->rt, "take the last item of", call->self);
    List items = is_indexed(call->self) ? *call->self.list : as_items(call->rt, call->self);
    if (!items.n)
        return make_undefined(slice_from(call->builtin->name));
    if (is_generator)
        *call->self.list = (List){items.items + 1, items.n - 1};
    return items.items[last ? items.n - 1 : 0];
}

static Value reverse(const Call *call)
{
    ValueKind kind = call->self.kind;
    Value forward = kind == VALUE_STRING ? call->self : to_list(call);
    Value backward = get_slice(call->rt, forward, make_none(), make_none(), make_int(-1));
    if (kind != VALUE_STRING && kind != VALUE_GENERATOR)
        backward.kind = VALUE_GENERATOR;
    return backward;
}

/* Applies the filter or test that the argument at `index` names, with the arguments after it. */
static Value delegate(const Call *call, const Builtin *(*named)(Runtime *, Slice), size_t index,
                      Value item)
{
    const Builtin *builtin = named(call->rt, as_string(call->rt, argument(call, index)));
    List rest = {call->positional.items + index + 1, call->positional.n - index - 1};
    return builtin_call(&(Call){call->rt, builtin, item, rest, call->named});
}

static List items_if_any(const Call *call)
{
    return is_truthy(call->self) ? as_items(call->rt, call->self) : (List){0};
}

static Value map(const Call *call)
{
    Runtime *rt = call->rt;
    const Value *path = dict_find(rt, &call->named, make_string(slice_from("attribute")));
    const Value *fallback = dict_find(rt, &call->named, make_string(slice_from("default")));
    List items = items_if_any(call);
    Value results = make_list(rt, VALUE_GENERATOR);
    for (size_t i = 0; i < items.n; i++) {
        bool by_path = path && !call->positional.n;
        Value result = by_path ? follow(rt, items.items[i], *path)
                               : delegate(call, filter_named, 0, items.items[i]);
        if (by_path && result.kind == VALUE_UNDEFINED && fallback && fallback->kind != VALUE_NONE)
            result = *fallback;
        list_push(rt, results.list, result);
    }
    return results;
}

static Value keep_some(const Call *call)
{
    Runtime *rt = call->rt;
    bool rejects = call->builtin->variant & REJECTS,
         by_path = call->builtin->variant & BY_ATTRIBUTE;
    List items = items_if_any(call);
    Value kept = make_list(rt, VALUE_GENERATOR);
    for (size_t i = 0; i < items.n; i++) {
        Value verdict = by_path ? follow(rt, items.items[i], argument(call, 0)) : items.items[i];
        if (call->positional.n > by_path)
            verdict = delegate(call, test_named, by_path, verdict);
        if (is_truthy(verdict) != rejects)
            list_push(rt, kept.list, items.items[i]);
    }
    return kept;
}

const Builtin SEQUENCE_FILTERS[] = {
    {"length", length, ""},
    {"count", length, ""},
    {"list", to_list, ""},
    {"items", items_of, ""},
    {"first", end_item, ""},
    {"last", end_item, "", true},
    {"join", join, "d attribute"},
    {"reverse", reverse, ""},
    {"map", map},
    {"select", keep_some},
    {"reject", keep_some, NULL, REJECTS},
    {"selectattr", keep_some, NULL, BY_ATTRIBUTE},
    {"rejectattr", keep_some, NULL, BY_ATTRIBUTE | REJECTS},
    {"sort", sort, "reverse case_sensitive attribute"},
    {"dictsort", dictsort, "case_sensitive by reverse"},
    {"unique", unique, "case_sensitive attribute"},
    {"min", extreme, "case_sensitive attribute", -1},
    {"max", extreme, "case_sensitive attribute", 1},
    {"sum", sum, "attribute start"},
    {0},
};
