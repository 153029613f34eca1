/* Values as text: Python's str, repr, json.dumps and the two kinds of format string. */
#pragma once

#include "engines/text/jinja/value.h"

Slice to_text(Runtime *rt, Value value);
Value html_escaped(Runtime *rt, Value value);

typedef struct {
    bool ascii, sort_keys, indented;
    Slice indent, after_item, after_key;
} JsonStyle;

void print_json(Builder *out, Value value, const JsonStyle *style, int level);

Value format_percent(Runtime *rt, Slice format, Value arguments);
Value format_braces(Runtime *rt, Slice format, const List *positional, const Dict *named);
