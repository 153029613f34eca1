#include "engines/text/jinja/printing.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/memory.h"
#include "engines/text/jinja/builtins.h"

/* The fewest digits that give the same double. */
static void print_float(Builder *out, double real)
{
    char digits[32];
    int decimals = -1;
    do {
        runtime_spend(out->rt, 16);
        snprintf(digits, sizeof digits, "%.*e", ++decimals, real);
    } while (decimals < DBL_DECIMAL_DIG && strtod(digits, NULL) != real);
    const char *mark = strchr(digits, 'e');
    int exponent = mark ? (int)strtol(mark + 1, NULL, 10) : 0;
    if (exponent < -4 || exponent >= 16)
        builder_put(out, digits);
    else
        builder_printf(out, "%.*f", MAX(1, decimals - exponent), real);
}

static bool is_printable(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/* Writes the character as a backslash and a letter, if it is among `characters`. */
static bool print_short_escape(Builder *out, int32_t code, const char *characters,
                               const char *letters)
{
    const char *found = code > 0 && code < 0x80 ? strchr(characters, code) : NULL;
    if (found)
        builder_add(out, (Slice){(char[]){'\\', letters[found - characters]}, 2});
    return found;
}

static void print_quoted(Builder *out, Slice text)
{
    bool doubled = memchr(text.bytes, '\'', text.length) && !memchr(text.bytes, '"', text.length);
    builder_put(out, doubled ? "\"" : "'");
    for (size_t at = 0; at < text.length;) {
        int32_t code = utf8_next(text, &at);
        if (print_short_escape(out, code, doubled ? "\\\n\r\t" : "\\\n\r\t'", "\\nrt'"))
            continue;
        if (is_printable(code))
            builder_char(out, code);
        else
            builder_printf(out,
                           code < 0x100     ? "\\x%02x"
                           : code < 0x10000 ? "\\u%04x"
                                            : "\\U%08x",
                           code);
    }
    builder_put(out, doubled ? "\"" : "'");
}

static void print_json_string(Builder *out, Slice text, bool ascii)
{
    builder_put(out, "\"");
    for (size_t at = 0; at < text.length;) {
        int32_t code = utf8_next(text, &at);
        if (print_short_escape(out, code, "\"\\\n\r\t\b\f", "\"\\nrtbf"))
            continue;
        if (code >= ' ' && (!ascii || code < 0x7F))
            builder_char(out, code);
        else if (code < 0x10000)
            builder_printf(out, "\\u%04x", code);
        else
            builder_printf(out, "\\u%04x\\u%04x", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
    }
    builder_put(out, "\"");
}

static void start_json_line(Builder *out, const JsonStyle *style, int level)
{
    if (!style->indented)
        return;
    builder_put(out, "\n");
    builder_repeat(out, style->indent, level);
}

static void print_repr(Builder *out, Value value);

/* NOLINTBEGIN(misc-no-recursion): runtime_enter caps the depth. */
static void print_items(Builder *out, const char *opening, const List *keys, const List *items,
                        const char *closing)
{
    runtime_enter(out->rt);
    builder_put(out, opening);
    for (size_t i = 0; i < items->n; i++) {
        builder_put(out, i ? ", " : "");
        if (keys) {
            print_repr(out, keys->items[i]);
            builder_put(out, ": ");
        }
        print_repr(out, items->items[i]);
    }
    builder_put(out, closing);
    runtime_leave(out->rt);
}

static void print_repr(Builder *out, Value value)
{
    switch (value.kind) {
    case VALUE_UNDEFINED: builder_put(out, "Undefined"); break;
    case VALUE_NONE: builder_put(out, "None"); break;
    case VALUE_BOOL: builder_put(out, value.integer ? "True" : "False"); break;
    case VALUE_INT: builder_printf(out, "%" PRId64, value.integer); break;
    case VALUE_FLOAT: print_float(out, value.real); break;
    case VALUE_STRING: print_quoted(out, as_string(out->rt, value)); break;
    case VALUE_LIST: print_items(out, "[", NULL, value.list, "]"); break;
    case VALUE_TUPLE:
        print_items(out, "(", NULL, value.list, value.list->n == 1 ? ",)" : ")");
        break;
    case VALUE_DICT: print_items(out, "{", &value.dict->keys, &value.dict->values, "}"); break;
    default: refuse_operand(out->rt, "print", value);
    }
}

static void print_json_member(Builder *out, const List *pair, const JsonStyle *style, int level)
{
    Value key = pair->items[0];
    if (key.kind > VALUE_STRING)
        refuse_operand(out->rt, "make a JSON key of", key);
    const char *quote = key.kind == VALUE_STRING ? "" : "\"";
    builder_put(out, quote);
    print_json(out, key, style, level);
    builder_put(out, quote);
    builder_add(out, style->after_key);
    print_json(out, pair->items[1], style, level);
}

static void print_json_container(Builder *out, Value value, const JsonStyle *style, int level)
{
    Runtime *rt = out->rt;
    bool is_object = value.kind == VALUE_DICT;
    List items = *(is_object ? dict_pairs(rt, value.dict, VALUE_LIST) : value).list;
    if (is_object && style->sort_keys)
        items = *sorted_by(rt, items, value.dict->keys, false).list;
    runtime_enter(rt);
    builder_put(out, is_object ? "{" : "[");
    for (size_t i = 0; i < items.n; i++) {
        if (i)
            builder_add(out, style->after_item);
        start_json_line(out, style, level + 1);
        if (is_object)
            print_json_member(out, items.items[i].list, style, level + 1);
        else
            print_json(out, items.items[i], style, level + 1);
    }
    if (items.n)
        start_json_line(out, style, level);
    builder_put(out, is_object ? "}" : "]");
    runtime_leave(rt);
}

void print_json(Builder *out, Value value, const JsonStyle *style, int level)
{
    switch (value.kind) {
    case VALUE_NONE: builder_put(out, "null"); break;
    case VALUE_BOOL: builder_put(out, value.integer ? "true" : "false"); break;
    case VALUE_INT:
    case VALUE_FLOAT: print_repr(out, value); break;
    case VALUE_STRING: print_json_string(out, as_string(out->rt, value), style->ascii); break;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_DICT: print_json_container(out, value, style, level); break;
    default: refuse_operand(out->rt, "make JSON of", value);
    }
}
/* NOLINTEND(misc-no-recursion) */

Slice to_text(Runtime *rt, Value value)
{
    if (value.kind == VALUE_STRING)
        return as_string(rt, value);
    Builder out = {rt};
    if (value.kind != VALUE_UNDEFINED)
        print_repr(&out, value);
    return builder_slice(&out);
}

Value html_escaped(Runtime *rt, Value value)
{
    static const char SPECIAL[] = "&<>'\"";
    static const char *const ENTITIES[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (value.is_markup)
        return value;
    Slice text = to_text(rt, value);
    Builder out = {rt};
    for (size_t i = 0; i < text.length; i++) {
        const char *found = memchr(SPECIAL, text.bytes[i], LENGTH(ENTITIES));
        builder_add(&out,
                    found ? slice_from(ENTITIES[found - SPECIAL]) : slice_part(text, i, i + 1));
    }
    return (Value){VALUE_STRING, true, .string = builder_slice(&out)};
}

Value format_percent(Runtime *rt, Slice format, Value arguments)
{
    List values = arguments.kind == VALUE_TUPLE ? *arguments.list : (List){&arguments, 1};
    Builder out = {rt};
    size_t used = 0;
    for (size_t i = 0; i < format.length; i++) {
        if (format.bytes[i] != '%') {
            builder_add(&out, slice_part(format, i, i + 1));
            continue;
        }
        char conversion = ++i < format.length ? format.bytes[i] : '?';
        if (conversion != '%' && used == values.n)
            runtime_fail(rt, "the format has too few arguments");
        switch (conversion) {
        case '%': builder_put(&out, "%"); break;
        case 's': builder_add(&out, to_text(rt, values.items[used++])); break;
        case 'r': print_repr(&out, values.items[used++]); break;
        case 'd': print_repr(&out, make_int(truncated(rt, values.items[used++]))); break;
        default: runtime_fail(rt, "formats other than %%s, %%r and %%d are not supported");
        }
    }
    /* Python lets whatever has subscripts go unused, as it may be a mapping. */
    bool may_go_unused = arguments.kind == VALUE_DICT || arguments.kind == VALUE_LIST ||
                         arguments.kind == VALUE_UNDEFINED;
    if (used < values.n && !may_go_unused)
        runtime_fail(rt, "the format has too many arguments");
    return make_built(&out);
}

Value format_braces(Runtime *rt, Slice format, const List *positional, const Dict *named)
{
    Builder out = {rt};
    for (size_t i = 0, next = 0; i < format.length; i++) {
        Slice rest = slice_part(format, i, format.length);
        bool doubled =
            slice_starts_with(rest, slice_from("{{")) || slice_starts_with(rest, slice_from("}}"));
        if (doubled || (rest.bytes[0] != '{' && rest.bytes[0] != '}')) {
            builder_add(&out, slice_part(rest, 0, 1));
            i += doubled;
            continue;
        }
        const char *end = memchr(rest.bytes, '}', rest.length);
        if (!end || end == rest.bytes)
            runtime_fail(rt, "the format has a single brace");
        Slice field = slice_part(rest, 1, (size_t)(end - rest.bytes));
        size_t index = field.length == 0   ? next++
                       : field.length == 1 ? (size_t)(field.bytes[0] - '0')
                                           : SIZE_MAX;
        const Value *value = index < positional->n ? &positional->items[index]
                                                   : dict_find(rt, named, make_string(field));
        if (!value)
            runtime_fail(rt, "the format's field {%.*s} has no argument or is not supported",
                         SHOWN(field));
        builder_add(&out, to_text(rt, *value));
        i += field.length + 1;
    }
    return make_built(&out);
}
