/* Arithmetic, comparisons, attributes and subscripts. */
#pragma once

#include "engines/text/jinja/value.h"

typedef enum {
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_FLOOR_DIVIDE,
    OP_MODULO,
    OP_POWER,
    OP_CONCATENATE,
    OP_EQUAL,
    OP_UNEQUAL,
    OP_LESS,
    OP_AT_MOST,
    OP_GREATER,
    OP_AT_LEAST,
    OP_IN,
    OP_NOT_IN,
} Operator;

Value operate(Runtime *rt, Operator op, Value a, Value b);
/* As in Jinja, a.b prefers a method and a['b'] an item, and each falls back on the other. */
Value get_attribute(Runtime *rt, Value owner, Slice name);
Value get_item(Runtime *rt, Value owner, Value key);
Value get_slice(Runtime *rt, Value owner, Value start, Value stop, Value step);
