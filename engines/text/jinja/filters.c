/* The filters that take one value. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engines/text/jinja/builtins.h"
#include "engines/text/jinja/operators.h"
#include "engines/text/jinja/printing.h"

static Value own_text(const Call *call)
{
    return (Value){VALUE_STRING, call->self.is_markup, .string = to_text(call->rt, call->self)};
}

static Value trim(const Call *call)
{
    Call method = *call;
    method.self = own_text(call);
    method.builtin = builtin_find(STRING_METHODS, slice_from("strip"));
    return builtin_call(&method);
}

static Value replace(const Call *call)
{
    Runtime *rt = call->rt;
    Value count = argument_or(call, 2, make_none());
    Value arguments[] = {make_string(to_text(rt, argument(call, 0))),
                         make_string(to_text(rt, argument(call, 1))), count};
    return builtin_call(&(Call){rt,
                                builtin_find(STRING_METHODS, slice_from("replace")),
                                own_text(call),
                                {arguments, count.kind == VALUE_NONE ? 2 : 3}});
}

static Value change_case(const Call *call)
{
    return recased(call->rt, own_text(call).string, (Casing)call->builtin->variant);
}

static Value safe(const Call *call)
{
    Value text = own_text(call);
    text.is_markup = true;
    return text;
}

static Value escape(const Call *call)
{
    return html_escaped(call->rt, call->self);
}

static Value or_default(const Call *call)
{
    bool missing =
        call->self.kind == VALUE_UNDEFINED || (argument_is_true(call, 1) && !is_truthy(call->self));
    return missing ? argument_or(call, 0, make_string(slice_from(""))) : call->self;
}

static Value format(const Call *call)
{
    List arguments = call->positional;
    return format_percent(call->rt, own_text(call).string,
                          (Value){VALUE_TUPLE, .list = &arguments});
}

/* An indent is given as a string or as a number of spaces. */
static Slice indentation(Runtime *rt, Value width)
{
    if (width.kind == VALUE_STRING)
        return width.string;
    return operate(rt, OP_MULTIPLY, make_string(slice_from(" ")), width).string;
}

static Value indent(const Call *call)
{
    Runtime *rt = call->rt;
    Slice margin = indentation(rt, argument_or(call, 0, make_int(4)));
    Value text = operate(rt, OP_ADD, call->self, make_string(slice_from("\n")));
    const List *lines = split_lines(rt, as_string(rt, text), false).list;
    Builder out = {rt};
    for (size_t i = 0; i < lines->n; i++) {
        Slice line = lines->items[i].string;
        builder_put(&out, i ? "\n" : "");
        if (i ? line.length || argument_is_true(call, 2) : argument_is_true(call, 1))
            builder_add(&out, margin);
        builder_add(&out, line);
    }
    return make_built(&out);
}

static Value tojson(const Call *call)
{
    Runtime *rt = call->rt;
    Value width = argument_or(call, 1, make_none()), separators = argument_or(call, 2, make_none());
    JsonStyle style = {.ascii = argument_is_true(call, 0),
                       .sort_keys = argument_is_true(call, 3),
                       .indented = width.kind != VALUE_NONE,
                       .after_key = slice_from(": ")};
    style.after_item = slice_from(style.indented ? "," : ", ");
    if (style.indented)
        style.indent = indentation(rt, width);
    if (separators.kind != VALUE_NONE) {
        style.after_item = as_string(rt, get_item(rt, separators, make_int(0)));
        style.after_key = as_string(rt, get_item(rt, separators, make_int(1)));
    }
    Builder out = {rt};
    print_json(&out, call->self, &style, 0);
    return make_built(&out);
}

int64_t truncated(Runtime *rt, Value number)
{
    if (is_integer(number))
        return number.integer;
    if (fabs(as_real(rt, number)) >= 0x1p63)
        runtime_fail(rt, "integers past 64 bits are not supported");
    return (int64_t)number.real;
}

/* None if the value is no number and spells none. */
static Value to_number(Runtime *rt, Value value)
{
    if (value.kind == VALUE_UNDEFINED)
        refuse_operand(rt, "convert", value);
    if (value.kind != VALUE_STRING)
        return is_numeric(value) ? value : make_none();
    Builder digits = {rt};
    builder_add(&digits, slice_strip(as_string(rt, value), NULL, true, true));
    char *end;
    double real = strtod(digits.bytes, &end);
    if (!digits.length || *end || strspn(digits.bytes, "0123456789+-.eE") < digits.length ||
        !isfinite(real))
        return make_none();
    int64_t integer = strtoll(digits.bytes, &end, 10);
    return *end || fabs(real) >= 0x1p63 ? make_float(real) : make_int(integer);
}

static Value to_int(const Call *call)
{
    Value number = to_number(call->rt, call->self);
    return is_numeric(number) ? make_int(truncated(call->rt, number))
                              : argument_or(call, 0, make_int(0));
}

static Value to_float(const Call *call)
{
    Value number = to_number(call->rt, call->self);
    return is_numeric(number) ? make_float(as_real(call->rt, number))
                              : argument_or(call, 0, make_float(0));
}

static Value absolute(const Call *call)
{
    int sign = signbit(as_real(call->rt, call->self)) ? -1 : 1;
    return operate(call->rt, OP_MULTIPLY, call->self, make_int(sign));
}

static Value rounded(const Call *call)
{
    Runtime *rt = call->rt;
    int64_t decimals = as_integer(rt, argument_or(call, 0, make_int(0)));
    if (decimals < 0 || decimals > 100)
        runtime_fail(rt, "'round' supports 0 to 100 decimals");
    if (is_integer(call->self))
        return make_int(call->self.integer);
    Builder digits = {rt};
    builder_printf(&digits, "%.*f", (int)decimals, as_real(rt, call->self));
    return make_float(strtod(digits.bytes, NULL));
}

const Builtin VALUE_FILTERS[] = {
    {"trim", trim, "chars"},
    {"string", own_text, ""},
    {"tojson", tojson, "ensure_ascii indent separators sort_keys"},
    {"default", or_default, "default_value boolean"},
    {"d", or_default, "default_value boolean"},
    {"safe", safe, ""},
    {"escape", escape, ""},
    {"e", escape, ""},
    {"replace", replace, "old new count"},
    {"lower", change_case, "", CASE_LOWER},
    {"upper", change_case, "", CASE_UPPER},
    {"capitalize", change_case, "", CASE_CAPITALIZE},
    {"title", change_case, "", CASE_TITLE_FILTER},
    {"format", format},
    {"indent", indent, "width first blank"},
    {"int", to_int, "default"},
    {"float", to_float, "default"},
    {"abs", absolute, ""},
    {"round", rounded, "precision"},
    {0},
};
