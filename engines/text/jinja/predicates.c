/* The tests that follow `is`. */
#include "engines/text/jinja/builtins.h"
#include "engines/text/jinja/operators.h"
#include "engines/text/jinja/printing.h"

#define KIND(name) (1 << VALUE_##name)

enum {
    NUMBERS = KIND(BOOL) | KIND(INT) | KIND(FLOAT),
    SEQUENCES =
        KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT),
    ITERABLES = SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP),
    CALLABLES = KIND(UNDEFINED) | KIND(MACRO) | KIND(FUNCTION) | KIND(LOOP),
};

static Value is_of_kinds(const Call *call)
{
    return make_bool(call->builtin->variant & 1 << call->self.kind);
}

static Value is_constant(const Call *call)
{
    return make_bool(call->self.kind == VALUE_BOOL && call->self.integer == call->builtin->variant);
}

static Value compares(const Call *call)
{
    return operate(call->rt, (Operator)call->builtin->variant, call->self, argument(call, 0));
}

static Value leaves_remainder(const Call *call)
{
    Value divisor = call->builtin->parameters[0] ? argument(call, 0) : make_int(2);
    Value remainder = operate(call->rt, OP_MODULO, call->self, divisor);
    return make_bool(values_equal(call->rt, remainder, make_int(call->builtin->variant)));
}

static Value is_same(const Call *call)
{
    Value self = call->self, other = argument(call, 0);
    if (self.kind != other.kind)
        return make_bool(false);
    return make_bool(self.kind > VALUE_STRING ? self.list == other.list
                                              : values_equal(call->rt, self, other));
}

static Value is_in_case(const Call *call)
{
    Slice method = slice_from(call->builtin->variant ? "isupper" : "islower");
    return builtin_call(&(Call){call->rt, builtin_find(STRING_METHODS, method),
                                make_string(to_text(call->rt, call->self))});
}

const Builtin VALUE_TESTS[] = {
    {"defined", is_of_kinds, "", ~KIND(UNDEFINED)},
    {"undefined", is_of_kinds, "", KIND(UNDEFINED)},
    {"none", is_of_kinds, "", KIND(NONE)},
    {"string", is_of_kinds, "", KIND(STRING)},
    {"mapping", is_of_kinds, "", KIND(DICT)},
    {"boolean", is_of_kinds, "", KIND(BOOL)},
    {"integer", is_of_kinds, "", KIND(INT)},
    {"float", is_of_kinds, "", KIND(FLOAT)},
    {"number", is_of_kinds, "", NUMBERS},
    {"sequence", is_of_kinds, "", SEQUENCES},
    {"iterable", is_of_kinds, "", ITERABLES},
    {"callable", is_of_kinds, "", CALLABLES},
    {"true", is_constant, "", true},
    {"false", is_constant, "", false},
    {"odd", leaves_remainder, "", 1},
    {"even", leaves_remainder, "", 0},
    {"divisibleby", leaves_remainder, "num", 0},
    {"sameas", is_same, "other"},
    {"lower", is_in_case, "", false},
    {"upper", is_in_case, "", true},
    {"in", compares, "seq", OP_IN},
    {"equalto", compares, "other", OP_EQUAL},
    {"eq", compares, "other", OP_EQUAL},
    {"==", compares, "other", OP_EQUAL},
    {"ne", compares, "other", OP_UNEQUAL},
    {"!=", compares, "other", OP_UNEQUAL},
    {"lessthan", compares, "other", OP_LESS},
    {"lt", compares, "other", OP_LESS},
    {"<", compares, "other", OP_LESS},
    {"le", compares, "other", OP_AT_MOST},
    {"<=", compares, "other", OP_AT_MOST},
    {"greaterthan", compares, "other", OP_GREATER},
    {"gt", compares, "other", OP_GREATER},
    {">", compares, "other", OP_GREATER},
    {"ge", compares, "other", OP_AT_LEAST},
    {">=", compares, "other", OP_AT_LEAST},
    {0},
};
