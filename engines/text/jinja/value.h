/* A template's values, which behave as Python's do. */
#pragma once

#include "engines/text/jinja/runtime.h"

typedef enum {
    VALUE_UNDEFINED, /* `string` is the name that was looked up. */
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INT,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_RANGE,
    VALUE_VIEW,      /* Of a dict: has a length, but no subscripts. */
    VALUE_GENERATOR, /* Always true, has no length, and gives each item once. */
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_FUNCTION,
} ValueKind;

typedef struct Value Value;
typedef struct Call Call;
typedef struct Closure Closure;

typedef struct {
    Value *items;
    size_t n, capacity;
} List;

typedef struct {
    List keys, values;
} Dict;

typedef struct {
    List items;
    size_t index;
} Loop;

/* A global, method, filter or test. Tables of them end with {0}. */
typedef struct {
    const char *name;
    Value (*run)(const Call *call);
    const char *parameters; /* Names between spaces; NULL takes any arguments. */
    int variant;            /* Tells apart the names that share `run`. */
} Builtin;

struct Value {
    ValueKind kind;
    bool is_markup; /* A string marked safe: `+` escapes its other operand. */
    union {
        int64_t integer;
        double real;
        Slice string;
        List *list;
        Dict *dict;
        const Loop *loop;
        const Closure *macro;
        struct {
            const Builtin *builtin;
            const Value *self;
        } function;
    };
};

Value make_undefined(Slice name);
Value make_none(void);
Value make_bool(bool truth);
Value make_int(int64_t integer);
Value make_float(double real);
Value make_string(Slice string);
Value make_built(const Builder *builder);
Value make_list(Runtime *rt, ValueKind kind);
Value make_dict(Runtime *rt, ValueKind kind);
Value value_from_json(Runtime *rt, const json_t *json);

void list_push(Runtime *rt, List *list, Value item);
Value *dict_find(Runtime *rt, const Dict *dict, Value key); /* NULL if absent. */
void dict_set(Runtime *rt, Dict *dict, Value key, Value value);
Value dict_pairs(Runtime *rt, const Dict *dict, ValueKind kind);

bool is_integer(Value value); /* Booleans are too. */
bool is_numeric(Value value);
bool is_indexed(Value value); /* A list, tuple or range. */
bool is_truthy(Value value);
const char *kind_name(Value value);

/* "cannot `action` a list", or that the value is undefined. */
void refuse_operand(Runtime *rt, const char *action, Value value) __attribute__((noreturn));
int64_t as_integer(Runtime *rt, Value value);
double as_real(Runtime *rt, Value value);
Slice as_string(Runtime *rt, Value value);
List as_items(Runtime *rt, Value value); /* What a loop over it gives. */
size_t length_of(Runtime *rt, Value value);

bool values_equal(Runtime *rt, Value a, Value b);
int values_order(Runtime *rt, Value a, Value b); /* The sign of a - b. */
