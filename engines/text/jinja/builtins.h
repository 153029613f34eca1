/* The functions, methods, filters and tests that a template can call. */
#pragma once

#include "engines/text/jinja/value.h"

struct Call {
    Runtime *rt;
    const Builtin *builtin;
    Value self; /* What a method, filter or test is applied to. */
    List positional;
    Dict named;
};

extern const Builtin GLOBAL_FUNCTIONS[], STRING_METHODS[], VALUE_FILTERS[], SEQUENCE_FILTERS[],
    VALUE_TESTS[];

const Builtin *methods_of(Value value);                        /* May be NULL. */
const Builtin *builtin_find(const Builtin *table, Slice name); /* NULL if absent. */
/* These two fail if there is none. */
const Builtin *filter_named(Runtime *rt, Slice name);
const Builtin *test_named(Runtime *rt, Slice name);
Value builtin_call(const Call *call);

/* The builtin's parameter at `index`, whether given by position or by name. */
Value argument(const Call *call, size_t index);
Value argument_or(const Call *call, size_t index, Value fallback);
bool argument_is_true(const Call *call, size_t index);

Value sorted_by(Runtime *rt, List items, List keys, bool descending); /* Stable. */
int64_t truncated(Runtime *rt, Value number);

typedef enum { CASE_LOWER, CASE_UPPER, CASE_CAPITALIZE, CASE_TITLE, CASE_TITLE_FILTER } Casing;

Value recased(Runtime *rt, Slice text, Casing casing);
Value split_lines(Runtime *rt, Slice text, bool keep_ends);
