#include "engines/text/jinja/operators.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "engines/text/jinja/builtins.h"
#include "engines/text/jinja/printing.h"

static bool power_overflows(int64_t base, int64_t exponent, int64_t *out)
{
    for (*out = 1; exponent; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(*out, base, out)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

static Value compute_integers(Runtime *rt, Operator op, int64_t a, int64_t b)
{
    int64_t result = 0;
    bool overflow;
    switch (op) {
    case OP_ADD: overflow = __builtin_add_overflow(a, b, &result); break;
    case OP_SUBTRACT: overflow = __builtin_sub_overflow(a, b, &result); break;
    case OP_MULTIPLY: overflow = __builtin_mul_overflow(a, b, &result); break;
    case OP_POWER: overflow = power_overflows(a, b, &result); break;
    default:
        overflow = a == INT64_MIN && b == -1;
        if (!overflow && b) {
            bool rounds_down = a % b && (a < 0) != (b < 0);
            result = op == OP_MODULO ? a % b + (rounds_down ? b : 0) : a / b - rounds_down;
        }
    }
    if (overflow)
        runtime_fail(rt, "integers past 64 bits are not supported");
    return make_int(result);
}

static double compute_reals(Operator op, double a, double b)
{
    switch (op) {
    case OP_ADD: return a + b;
    case OP_SUBTRACT: return a - b;
    case OP_MULTIPLY: return a * b;
    case OP_DIVIDE: return a / b;
    case OP_POWER: return pow(a, b);
    default: break;
    }
    double rest = fmod(a, b);
    bool rounds_down = rest != 0 && (rest < 0) != (b < 0);
    if (op == OP_MODULO)
        return copysign(rest + (rounds_down ? b : 0), b);
    return copysign(round((a - rest) / b) - rounds_down, a / b);
}

static Value compute(Runtime *rt, Operator op, Value a, Value b)
{
    double x = as_real(rt, a), y = as_real(rt, b);
    if (y == 0 && op >= OP_DIVIDE && op <= OP_MODULO)
        runtime_fail(rt, "division by zero");
    if (is_integer(a) && is_integer(b) && op != OP_DIVIDE && !(op == OP_POWER && y < 0))
        return compute_integers(rt, op, a.integer, b.integer);
    double result = compute_reals(op, x, y);
    if (!isfinite(result))
        runtime_fail(rt, "the result is not a finite number");
    return make_float(result);
}

static bool is_joinable(Value value)
{
    return value.kind >= VALUE_STRING && value.kind <= VALUE_TUPLE;
}

static Value joined_text(Runtime *rt, Slice a, Slice b)
{
    Builder out = {rt};
    out.bytes = runtime_grow(rt, NULL, &out.capacity, 0, a.length + b.length + 1, 1);
    builder_add(&out, a);
    builder_add(&out, b);
    return make_built(&out);
}

static void push_all(Runtime *rt, List *out, const List *items)
{
    for (size_t i = 0; i < items->n; i++)
        list_push(rt, out, items->items[i]);
}

static Value add(Runtime *rt, Value a, Value b)
{
    if (!is_joinable(a) || b.kind == VALUE_UNDEFINED)
        return compute(rt, OP_ADD, is_joinable(a) ? b : a, b);
    if (a.kind != b.kind)
        runtime_fail(rt, "cannot add %s to %s", kind_name(b), kind_name(a));
    if (a.is_markup || b.is_markup) {
        Value sum = joined_text(rt, html_escaped(rt, a).string, html_escaped(rt, b).string);
        sum.is_markup = true;
        return sum;
    }
    if (a.kind == VALUE_STRING)
        return joined_text(rt, a.string, b.string);
    Value sum = make_list(rt, a.kind);
    push_all(rt, sum.list, a.list);
    push_all(rt, sum.list, b.list);
    return sum;
}

static Value repeat(Runtime *rt, Value value, int64_t times)
{
    if (value.kind == VALUE_STRING) {
        Builder out = {rt};
        builder_repeat(&out, value.string, times);
        return make_built(&out);
    }
    Value result = make_list(rt, value.kind);
    for (int64_t i = 0; i < times && value.list->n; i++)
        push_all(rt, result.list, value.list);
    return result;
}

static bool contains(Runtime *rt, Value container, Value item)
{
    if (container.kind == VALUE_STRING) {
        Slice text = as_string(rt, container), part = as_string(rt, item);
        return memmem(text.bytes, text.length, part.bytes, part.length);
    }
    if (container.kind == VALUE_DICT)
        return dict_find(rt, container.dict, item);
    List items = as_items(rt, container);
    for (size_t i = 0; i < items.n; i++)
        if (values_equal(rt, items.items[i], item))
            return true;
    return false;
}

Value operate(Runtime *rt, Operator op, Value a, Value b)
{
    if (op == OP_MULTIPLY && (is_joinable(a) || is_joinable(b)))
        return is_joinable(a) ? repeat(rt, a, as_integer(rt, b)) : repeat(rt, b, as_integer(rt, a));
    if (op == OP_MODULO && a.kind == VALUE_STRING)
        return format_percent(rt, as_string(rt, a), b);
    switch (op) {
    case OP_ADD: return add(rt, a, b);
    case OP_CONCATENATE: return joined_text(rt, to_text(rt, a), to_text(rt, b));
    case OP_EQUAL: return make_bool(values_equal(rt, a, b));
    case OP_UNEQUAL: return make_bool(!values_equal(rt, a, b));
    case OP_LESS: return make_bool(values_order(rt, a, b) < 0);
    case OP_AT_MOST: return make_bool(values_order(rt, a, b) <= 0);
    case OP_GREATER: return make_bool(values_order(rt, a, b) > 0);
    case OP_AT_LEAST: return make_bool(values_order(rt, a, b) >= 0);
    case OP_IN: return make_bool(contains(rt, b, a));
    case OP_NOT_IN: return make_bool(!contains(rt, b, a));
    default: return compute(rt, op, a, b);
    }
}

static Value loop_attribute(const Loop *loop, Slice name)
{
    int64_t at = (int64_t)loop->index, n = (int64_t)loop->items.n;
    const struct {
        const char *name;
        Value value;
    } attributes[] = {
        {"index0", make_int(at)},
        {"index", make_int(at + 1)},
        {"first", make_bool(at == 0)},
        {"last", make_bool(at == n - 1)},
        {"length", make_int(n)},
        {"revindex", make_int(n - at)},
        {"revindex0", make_int(n - at - 1)},
        {"depth", make_int(1)},
        {"depth0", make_int(0)},
        {"previtem", at > 0 ? loop->items.items[at - 1] : make_undefined(name)},
        {"nextitem", at < n - 1 ? loop->items.items[at + 1] : make_undefined(name)},
    };
    for (size_t i = 0; i < LENGTH(attributes); i++)
        if (slice_is(name, attributes[i].name))
            return attributes[i].value;
    return make_undefined(name);
}

Value get_attribute(Runtime *rt, Value owner, Slice name)
{
    if (owner.kind == VALUE_UNDEFINED)
        refuse_operand(rt, "look into", owner);
    const Builtin *method = builtin_find(methods_of(owner), name);
    if (method) {
        Value *self = runtime_alloc(rt, sizeof owner);
        *self = owner;
        return (Value){VALUE_FUNCTION, .function = {method, self}};
    }
    if (owner.kind == VALUE_LOOP)
        return loop_attribute(owner.loop, name);
    bool has_members = owner.kind == VALUE_DICT || owner.kind == VALUE_NAMESPACE;
    const Value *member = has_members ? dict_find(rt, owner.dict, make_string(name)) : NULL;
    return member ? *member : make_undefined(name);
}

/* The characters from `first` up to `end`. */
static Value substring(Slice text, int64_t first, int64_t end)
{
    size_t start = 0;
    for (int64_t i = 0; i < first; i++)
        utf8_next(text, &start);
    size_t stop = start;
    for (int64_t i = first; i < end; i++)
        utf8_next(text, &stop);
    return make_string(slice_part(text, start, stop));
}

Value get_item(Runtime *rt, Value owner, Value key)
{
    if (owner.kind == VALUE_UNDEFINED)
        refuse_operand(rt, "look into", owner);
    if (owner.kind == VALUE_DICT && key.kind != VALUE_LIST && key.kind != VALUE_DICT) {
        const Value *member = dict_find(rt, owner.dict, key);
        if (member)
            return *member;
    }
    if (key.kind == VALUE_STRING)
        return get_attribute(rt, owner, key.string);
    if (is_integer(key) && (is_indexed(owner) || owner.kind == VALUE_STRING)) {
        int64_t n = (int64_t)length_of(rt, owner), at = key.integer + (key.integer < 0 ? n : 0);
        if (at >= 0 && at < n)
            return is_indexed(owner) ? owner.list->items[at] : substring(owner.string, at, at + 1);
    }
    return make_undefined(slice_from("the item"));
}

static int64_t slice_bound(Runtime *rt, Value bound, int64_t n, bool backward, int64_t fallback)
{
    if (bound.kind == VALUE_NONE)
        return fallback;
    int64_t at = as_integer(rt, bound);
    return at < 0 ? MAX(at + n, -(int64_t)backward) : MIN(at, n - backward);
}

Value get_slice(Runtime *rt, Value owner, Value start, Value stop, Value step)
{
    if (!is_indexed(owner) && owner.kind != VALUE_STRING)
        refuse_operand(rt, "slice", owner);
    int64_t n = (int64_t)length_of(rt, owner);
    int64_t stride = step.kind == VALUE_NONE ? 1 : as_integer(rt, step);
    if (stride == 0)
        runtime_fail(rt, "a slice's step cannot be zero");
    stride = MAX(-n - 1, MIN(stride, n + 1));
    bool backward = stride < 0;
    int64_t at = slice_bound(rt, start, n, backward, backward ? n - 1 : 0);
    int64_t end = slice_bound(rt, stop, n, backward, backward ? -1 : n);
    if (owner.kind == VALUE_STRING && stride == 1)
        return substring(owner.string, at, end);
    List items = as_items(rt, owner);
    Value part = make_list(rt, owner.kind);
    Builder text = {rt};
    for (; (backward ? at > end : at < end) && (size_t)at < items.n; at += stride) {
        if (owner.kind == VALUE_STRING)
            builder_add(&text, items.items[at].string);
        else
            list_push(rt, part.list, items.items[at]);
    }
    return owner.kind == VALUE_STRING ? make_built(&text) : part;
}
