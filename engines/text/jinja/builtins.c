#include "engines/text/jinja/builtins.h"

#include <string.h>
#include <time.h>

#include "engines/text/jinja/operators.h"
#include "engines/text/jinja/printing.h"

const Builtin *builtin_find(const Builtin *table, Slice name)
{
    for (; table && table->name; table++)
        if (name.length && table->name[0] == name.bytes[0] && slice_is(name, table->name))
            return table;
    return NULL;
}

const Builtin *filter_named(Runtime *rt, Slice name)
{
    const Builtin *filter = builtin_find(VALUE_FILTERS, name);
    if (!filter && !(filter = builtin_find(SEQUENCE_FILTERS, name)))
        runtime_fail(rt, "the filter '%.*s' is not supported", SHOWN(name));
    return filter;
}

const Builtin *test_named(Runtime *rt, Slice name)
{
    const Builtin *test = builtin_find(VALUE_TESTS, name);
    if (!test)
        runtime_fail(rt, "the test '%.*s' is not supported", SHOWN(name));
    return test;
}

/* Empty past the last one. */
static Slice parameter_name(const Builtin *builtin, size_t index)
{
    const char *name = builtin->parameters ? builtin->parameters : "";
    for (; index > 0; index--) {
        name += strcspn(name, " ");
        name += *name == ' ';
    }
    return (Slice){name, strcspn(name, " ")};
}

static const Value *find_argument(const Call *call, size_t index)
{
    if (index < call->positional.n)
        return &call->positional.items[index];
    return dict_find(call->rt, &call->named, make_string(parameter_name(call->builtin, index)));
}

Value argument(const Call *call, size_t index)
{
    const Value *value = find_argument(call, index);
    if (!value)
        runtime_fail(call->rt, "'%s' has too few arguments", call->builtin->name);
    return *value;
}

Value argument_or(const Call *call, size_t index, Value fallback)
{
    const Value *value = find_argument(call, index);
    return value ? *value : fallback;
}

bool argument_is_true(const Call *call, size_t index)
{
    return is_truthy(argument_or(call, index, make_none()));
}

Value builtin_call(const Call *call)
{
    const Builtin *builtin = call->builtin;
    size_t taken = 0;
    for (size_t i = 0; parameter_name(builtin, i).length; i++)
        taken += find_argument(call, i) != NULL;
    if (builtin->parameters && taken < call->positional.n + call->named.keys.n)
        runtime_fail(call->rt, "'%s' is given an argument that is not supported; it takes (%s)",
                     builtin->name, builtin->parameters);
    runtime_enter(call->rt);
    Value result = builtin->run(call);
    runtime_leave(call->rt);
    return result;
}

static Value call_range(const Call *call)
{
    Runtime *rt = call->rt;
    bool has_start = call->positional.n > 1;
    int64_t at = has_start ? as_integer(rt, argument(call, 0)) : 0;
    int64_t stop = as_integer(rt, argument(call, has_start));
    int64_t step = as_integer(rt, argument_or(call, 2, make_int(1)));
    if (step == 0)
        runtime_fail(rt, "a range's step cannot be zero");
    Value range = make_list(rt, VALUE_RANGE);
    while (step > 0 ? at < stop : at > stop) {
        if (range.list->n == JINJA_MAX_RANGE)
            runtime_fail(rt, "a range is longer than the limit of %d items", JINJA_MAX_RANGE);
        list_push(rt, range.list, make_int(at));
        if (__builtin_add_overflow(at, step, &at))
            break;
    }
    return range;
}

static Value call_dict(const Call *call)
{
    Runtime *rt = call->rt;
    Value result = make_dict(rt, (ValueKind)call->builtin->variant);
    for (size_t i = 0; i < call->positional.n; i++) {
        Value source = call->positional.items[i];
        List pairs = source.kind == VALUE_DICT ? *dict_pairs(rt, source.dict, VALUE_LIST).list
                                               : as_items(rt, source);
        for (size_t k = 0; k < pairs.n; k++) {
            List pair = as_items(rt, pairs.items[k]);
            if (pair.n != 2)
                runtime_fail(rt, "'%s' takes pairs", call->builtin->name);
            dict_set(rt, result.dict, pair.items[0], pair.items[1]);
        }
    }
    for (size_t i = 0; i < call->named.keys.n; i++)
        dict_set(rt, result.dict, call->named.keys.items[i], call->named.values.items[i]);
    return result;
}

static Value call_raise(const Call *call)
{
    Slice message = to_text(call->rt, argument(call, 0));
    runtime_fail(call->rt, "the template says: %.*s", SHOWN(message));
}

static Value call_strftime(const Call *call)
{
    Builder format = {call->rt}, out = {call->rt};
    builder_add(&format, as_string(call->rt, argument(call, 0)));
    time_t now = time(NULL);
    struct tm local;
    char text[1024];
    size_t length = strftime(text, sizeof text, format.bytes, localtime_r(&now, &local));
    builder_add(&out, (Slice){text, utf8_valid_length((Slice){text, length})});
    return make_built(&out);
}

const Builtin GLOBAL_FUNCTIONS[] = {
    {"range", call_range, "start stop step"},        {"dict", call_dict, NULL, VALUE_DICT},
    {"namespace", call_dict, NULL, VALUE_NAMESPACE}, {"raise_exception", call_raise, "message"},
    {"strftime_now", call_strftime, "format"},       {0},
};

static Value dict_get(const Call *call)
{
    const Value *member = dict_find(call->rt, call->self.dict, argument(call, 0));
    return member ? *member : argument_or(call, 1, make_none());
}

static Value dict_items(const Call *call)
{
    return dict_pairs(call->rt, call->self.dict, VALUE_VIEW);
}

static Value dict_view(const Call *call)
{
    Dict *dict = call->self.dict;
    return (Value){VALUE_VIEW, .list = call->builtin->variant ? &dict->values : &dict->keys};
}

/* Templates cannot change a list or a dict, so each serves as its own copy. */
static Value same_value(const Call *call)
{
    return call->self;
}

static Value list_search(const Call *call)
{
    const List *list = call->self.list;
    bool counts = call->builtin->variant;
    int64_t count = 0;
    for (size_t i = 0; i < list->n; i++) {
        count += values_equal(call->rt, list->items[i], argument(call, 0));
        if (count && !counts)
            return make_int((int64_t)i);
    }
    if (!counts)
        runtime_fail(call->rt, "the value is not in the list");
    return make_int(count);
}

static Value loop_cycle(const Call *call)
{
    size_t n = call->positional.n;
    return argument(call, n ? call->self.loop->index % n : 0);
}

const Builtin *methods_of(Value value)
{
    static const Builtin DICT[] = {
        {"get", dict_get, "key default"}, {"items", dict_items, ""}, {"keys", dict_view, ""},
        {"values", dict_view, "", true},  {"copy", same_value, ""},  {0}};
    static const Builtin LIST[] = {{"index", list_search, "value"},
                                   {"count", list_search, "value", true},
                                   {"copy", same_value, ""},
                                   {0}};
    static const Builtin LOOP[] = {{"cycle", loop_cycle}, {0}};
    switch (value.kind) {
    case VALUE_STRING: return STRING_METHODS;
    case VALUE_DICT: return DICT;
    case VALUE_LOOP: return LOOP;
    default: return is_indexed(value) ? LIST : NULL;
    }
}
