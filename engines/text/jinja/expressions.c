/* Parses expressions, with Jinja's order of precedence. */
#include "base/memory.h"
#include "engines/text/jinja/parser.h"

Node *parser_node(Parser *parser, NodeKind kind, Node *first, Node *second)
{
    Node *node = runtime_alloc(parser->rt, sizeof *node);
    *node = (Node){kind, parser->at->line, .parts = {first, second}};
    return node;
}

bool lexeme_is(const Lexeme *lexeme, const char *word)
{
    return (lexeme->kind == LEXEME_NAME || lexeme->kind == LEXEME_SYMBOL) &&
           slice_is(lexeme->text, word);
}

bool parser_accept(Parser *parser, const char *word)
{
    bool found = lexeme_is(parser->at, word);
    parser->rt->line = parser->at->line;
    parser->at += found;
    return found;
}

void parser_expect(Parser *parser, const char *word)
{
    if (!parser_accept(parser, word))
        runtime_fail(parser->rt, "expected '%s', not '%.*s'", word, SHOWN(parser->at->text));
}

Slice parser_name(Parser *parser)
{
    parser->rt->line = parser->at->line;
    if (parser->at->kind != LEXEME_NAME)
        runtime_fail(parser->rt, "expected a name or a value, not '%.*s'", SHOWN(parser->at->text));
    return parser->at++->text;
}

static Node *literal(Parser *parser, Value value)
{
    Node *node = parser_node(parser, NODE_LITERAL, NULL, NULL);
    node->literal = value;
    return node;
}

static Node *operation(Parser *parser, Operator op, Node *left, Node *right)
{
    Node *node = parser_node(parser, NODE_OPERATION, left, right);
    node->op = op;
    return node;
}

static bool is_string(const Lexeme *lexeme)
{
    return lexeme->kind == LEXEME_LITERAL && lexeme->literal.kind == VALUE_STRING;
}

static Node *parse_literal(Parser *parser)
{
    if (!is_string(parser->at))
        return literal(parser, parser->at++->literal);
    Builder text = {parser->rt};
    while (is_string(parser->at))
        builder_add(&text, parser->at++->literal.string);
    return literal(parser, make_built(&text));
}

/* NOLINTBEGIN(misc-no-recursion): runtime_enter caps the depth. */
static Node *nested(Parser *parser, ParseRule *rule)
{
    runtime_enter(parser->rt);
    Node *node = rule(parser);
    runtime_leave(parser->rt);
    return node;
}

static Node *parse_items(Parser *parser, ParseRule *item, const char *closing)
{
    Node *first = NULL, **end = &first;
    while (!parser_accept(parser, closing)) {
        for (*end = item(parser); *end;)
            end = &(*end)->next;
        if (!lexeme_is(parser->at, closing) && !parser_accept(parser, ","))
            parser_expect(parser, closing);
    }
    return first;
}

static Node *parse_pair(Parser *parser)
{
    Node *key = parse_expression(parser);
    parser_expect(parser, ":");
    key->next = parse_expression(parser);
    return key;
}

static Node *parse_argument(Parser *parser)
{
    if (parser_accept(parser, "*"))
        return parser_node(parser, NODE_SPREAD, parse_expression(parser), NULL);
    if (parser_accept(parser, "**"))
        return parser_node(parser, NODE_SPREAD_NAMED, parse_expression(parser), NULL);
    if (parser->at->kind != LEXEME_NAME || !lexeme_is(parser->at + 1, "="))
        return parse_expression(parser);
    Node *node = parser_node(parser, NODE_KEYWORD, NULL, NULL);
    node->name = parser->at->text;
    parser->at += 2;
    node->parts[0] = parse_expression(parser);
    return node;
}

Node *parse_tuple(Parser *parser, ParseRule *item)
{
    Node *first = item(parser);
    if (!lexeme_is(parser->at, ","))
        return first;
    for (Node *last = first; parser_accept(parser, ","); last = last->next) {
        if (lexeme_is(parser->at, ")") || lexeme_is(parser->at, "}}") ||
            lexeme_is(parser->at, "%}"))
            break;
        last->next = item(parser);
    }
    return parser_node(parser, NODE_TUPLE, first, NULL);
}

Node *parse_primary(Parser *parser)
{
    if (parser->at->kind == LEXEME_LITERAL)
        return parse_literal(parser);
    if (parser_accept(parser, "["))
        return parser_node(parser, NODE_LIST, parse_items(parser, parse_expression, "]"), NULL);
    if (parser_accept(parser, "{"))
        return parser_node(parser, NODE_DICT, parse_items(parser, parse_pair, "}"), NULL);
    if (parser_accept(parser, "(")) {
        Node *node = lexeme_is(parser->at, ")") ? parser_node(parser, NODE_TUPLE, NULL, NULL)
                                                : parse_tuple(parser, parse_expression);
        parser_expect(parser, ")");
        return node;
    }
    if (parser_accept(parser, "true") || parser_accept(parser, "True"))
        return literal(parser, make_bool(true));
    if (parser_accept(parser, "false") || parser_accept(parser, "False"))
        return literal(parser, make_bool(false));
    if (parser_accept(parser, "none") || parser_accept(parser, "None"))
        return literal(parser, make_none());
    Node *node = parser_node(parser, NODE_NAME, NULL, NULL);
    node->name = parser_name(parser);
    return node;
}

static Node *parse_subscript(Parser *parser, Node *owner)
{
    Node *node = parser_node(parser, NODE_ITEM, owner, NULL);
    for (int part = 1;; part++) {
        if (!lexeme_is(parser->at, ":") && (part == 1 || !lexeme_is(parser->at, "]")))
            node->parts[part] = parse_expression(parser);
        if (part == 3 || !parser_accept(parser, ":"))
            break;
        node->kind = NODE_SLICE;
    }
    parser_expect(parser, "]");
    return node;
}

static Node *parse_postfix(Parser *parser, Node *node)
{
    for (;;) {
        if (parser_accept(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (parser_accept(parser, "(")) {
            node = parser_node(parser, NODE_CALL, node, NULL);
            node->parts[1] = parse_items(parser, parse_argument, ")");
        } else if (!parser_accept(parser, ".")) {
            return node;
        } else if (parser->at->literal.kind == VALUE_INT) {
            node = parser_node(parser, NODE_ITEM, node, parse_literal(parser));
        } else {
            node = parser_node(parser, NODE_ATTRIBUTE, node, NULL);
            node->name = parser_name(parser);
        }
    }
}

Node *parse_filter(Parser *parser, Node *value)
{
    Node *node = parser_node(parser, NODE_FILTER, value, NULL);
    node->name = parser_name(parser);
    if (parser_accept(parser, "("))
        node->parts[1] = parse_items(parser, parse_argument, ")");
    return node;
}

static Node *parse_test(Parser *parser, Node *value)
{
    bool negated = parser_accept(parser, "not");
    Node *node = parse_filter(parser, value);
    node->kind = NODE_TEST;
    const Lexeme *at = parser->at;
    bool is_name = at->kind == LEXEME_NAME && !lexeme_is(at, "else") && !lexeme_is(at, "or") &&
                   !lexeme_is(at, "and");
    if (!lexeme_is(at - 1, ")") &&
        (is_name || at->kind == LEXEME_LITERAL || lexeme_is(at, "[") || lexeme_is(at, "{")))
        node->parts[1] = parse_postfix(parser, parse_primary(parser));
    return negated ? parser_node(parser, NODE_NOT, node, NULL) : node;
}

static Node *parse_signed(Parser *parser)
{
    bool minus = parser_accept(parser, "-");
    if (!minus && !parser_accept(parser, "+"))
        return parse_postfix(parser, parse_primary(parser));
    /* Subtracting 0 refuses a string or a list, which the product would repeat. */
    Node *number =
        operation(parser, OP_SUBTRACT, nested(parser, parse_signed), literal(parser, make_int(0)));
    return operation(parser, OP_MULTIPLY, number, literal(parser, make_int(minus ? -1 : 1)));
}

static Node *parse_filtered(Parser *parser)
{
    for (Node *node = parse_signed(parser);;) {
        if (parser_accept(parser, "|"))
            node = parse_filter(parser, node);
        else if (parser_accept(parser, "is"))
            node = parse_test(parser, node);
        else
            return node;
    }
}

enum { COMPARISONS, SUMS, CONCATENATIONS, PRODUCTS, POWERS, N_LEVELS };

static bool accept_operator(Parser *parser, int level, Operator *op)
{
    static const struct {
        const char *word;
        Operator op;
        int level;
    } OPERATORS[] = {
        {"==", OP_EQUAL, COMPARISONS},
        {"!=", OP_UNEQUAL, COMPARISONS},
        {"<", OP_LESS, COMPARISONS},
        {"<=", OP_AT_MOST, COMPARISONS},
        {">", OP_GREATER, COMPARISONS},
        {">=", OP_AT_LEAST, COMPARISONS},
        {"in", OP_IN, COMPARISONS},
        {"not", OP_NOT_IN, COMPARISONS},
        {"+", OP_ADD, SUMS},
        {"-", OP_SUBTRACT, SUMS},
        {"*", OP_MULTIPLY, PRODUCTS},
        {"/", OP_DIVIDE, PRODUCTS},
        {"//", OP_FLOOR_DIVIDE, PRODUCTS},
        {"%", OP_MODULO, PRODUCTS},
        {"**", OP_POWER, POWERS},
        {"~", OP_CONCATENATE, CONCATENATIONS},
    };
    for (size_t i = 0; i < LENGTH(OPERATORS); i++) {
        if (OPERATORS[i].level != level || !parser_accept(parser, OPERATORS[i].word))
            continue;
        *op = OPERATORS[i].op;
        if (*op == OP_NOT_IN)
            parser_expect(parser, "in");
        return true;
    }
    return false;
}

static Node *parse_arithmetic(Parser *parser, int level)
{
    if (level == N_LEVELS)
        return parse_filtered(parser);
    Node *node = parse_arithmetic(parser, level + 1);
    for (Operator op; accept_operator(parser, level, &op);) {
        node = operation(parser, op, node, NULL);
        node->parts[1] = parse_arithmetic(parser, level + 1);
    }
    return node;
}

static Node *parse_not(Parser *parser)
{
    if (parser_accept(parser, "not"))
        return parser_node(parser, NODE_NOT, nested(parser, parse_not), NULL);
    Node *first = parse_arithmetic(parser, SUMS), *links = NULL, **end = &links;
    for (Operator op; accept_operator(parser, COMPARISONS, &op); end = &(*end)->next)
        *end = operation(parser, op, NULL, parse_arithmetic(parser, SUMS));
    return links ? parser_node(parser, NODE_COMPARISON, first, links) : first;
}

static Node *parse_and(Parser *parser)
{
    Node *node = parse_not(parser);
    while (parser_accept(parser, "and"))
        node = parser_node(parser, NODE_AND, node, parse_not(parser));
    return node;
}

Node *parse_or(Parser *parser)
{
    Node *node = parse_and(parser);
    while (parser_accept(parser, "or"))
        node = parser_node(parser, NODE_OR, node, parse_and(parser));
    return node;
}

Node *parse_expression(Parser *parser)
{
    runtime_enter(parser->rt);
    Node *node = parse_or(parser);
    while (parser_accept(parser, "if")) {
        node = parser_node(parser, NODE_CONDITIONAL, parse_or(parser), node);
        if (parser_accept(parser, "else"))
            node->parts[2] = parse_expression(parser);
    }
    runtime_leave(parser->rt);
    return node;
}
/* NOLINTEND(misc-no-recursion) */
