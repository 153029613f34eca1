/* Runs a template's tree. */
#pragma once

#include "engines/text/jinja/parser.h"

/* A template, a macro's call, a captured block and each turn of a loop have one. */
typedef struct Scope {
    const struct Scope *outer;
    Dict variables;
} Scope;

struct Closure {
    const Node *definition;
    const Scope *scope;
};

Scope *scope_create(Runtime *rt, const Scope *outer);
Value evaluate(Runtime *rt, const Node *expression, const Scope *scope);
Value render_body(Runtime *rt, const Node *statements, Scope *scope);
