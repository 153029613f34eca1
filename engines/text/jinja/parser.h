/* A template as a tree. */
#pragma once

#include "engines/text/jinja/lexer.h"
#include "engines/text/jinja/operators.h"

/* The comments list a node's parts, in order. Those in brackets may be NULL; "..." is a chain. */
typedef enum {
    NODE_LITERAL,
    NODE_NAME,
    NODE_LIST,         /* items... */
    NODE_TUPLE,        /* items... */
    NODE_DICT,         /* key and value by turns... */
    NODE_ATTRIBUTE,    /* owner */
    NODE_ITEM,         /* owner, key */
    NODE_SLICE,        /* owner, [start], [stop], [step] */
    NODE_CALL,         /* function, arguments... */
    NODE_FILTER,       /* value, arguments... */
    NODE_TEST,         /* value, arguments... */
    NODE_KEYWORD,      /* [value]; a named argument, or a macro's parameter */
    NODE_SPREAD,       /* value; an argument after a star */
    NODE_SPREAD_NAMED, /* value; after two */
    NODE_NOT,          /* operand */
    NODE_AND,          /* left, right */
    NODE_OR,           /* left, right */
    NODE_OPERATION,    /* left, right */
    NODE_COMPARISON,   /* first, operations that have only a right side... */
    NODE_CONDITIONAL,  /* condition, value, [other value] */
    NODE_CAPTURE,      /* statements...; the text that they write, in a scope of their own */
    NODE_OUTPUT,       /* value */
    NODE_IF,           /* condition, statements..., other statements... */
    NODE_FOR,          /* target, items, [condition], statements..., statements for no items... */
    NODE_SET,          /* target, value */
    NODE_MACRO,        /* parameters..., statements... */
    NODE_BREAK,
    NODE_CONTINUE,
} NodeKind;

typedef struct Node {
    NodeKind kind;
    int line;
    Operator op;
    Slice name;
    Value literal;
    struct Node *parts[5], *next;
} Node;

const Node *parse_template(Runtime *rt, Slice source);

/* Between the parsers of statements and of expressions. */
typedef struct {
    Runtime *rt;
    const Lexeme *at;
    bool in_loop;
} Parser;

Node *parser_node(Parser *parser, NodeKind kind, Node *first, Node *second);
bool lexeme_is(const Lexeme *lexeme, const char *word); /* A name or a symbol. */
bool parser_accept(Parser *parser, const char *word);
void parser_expect(Parser *parser, const char *word);
Slice parser_name(Parser *parser);

typedef Node *ParseRule(Parser *parser);

Node *parse_expression(Parser *parser);
Node *parse_or(Parser *parser); /* An expression without `if`. */
Node *parse_primary(Parser *parser);
Node *parse_tuple(Parser *parser, ParseRule *item); /* Or one item, if no comma follows it. */
Node *parse_filter(Parser *parser, Node *value);    /* After the bar. */
