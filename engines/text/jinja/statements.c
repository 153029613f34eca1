/* Parses a template's text and tags. */
#include "engines/text/jinja/parser.h"

/* NOLINTBEGIN(misc-no-recursion): runtime_enter caps the depth. */
static Node *parse_statement(Parser *parser);

/* Stops inside the first tag that continues or ends a block, or at the template's end. */
static Node *parse_body(Parser *parser)
{
    Node *first = NULL;
    runtime_enter(parser->rt);
    for (Node **end = &first; parser->at->kind != LEXEME_END; end = &(*end)->next) {
        if (parser->at->kind == LEXEME_TEXT) {
            Node *text = parser_node(parser, NODE_LITERAL, NULL, NULL);
            *end = parser_node(parser, NODE_OUTPUT, text, NULL);
            text->literal = parser->at++->literal;
        } else if (parser_accept(parser, "{{")) {
            *end = parser_node(parser, NODE_OUTPUT, parse_tuple(parser, parse_expression), NULL);
            parser_expect(parser, "}}");
        } else {
            parser_expect(parser, "{%");
            if (lexeme_is(parser->at, "else") || lexeme_is(parser->at, "elif") ||
                slice_starts_with(parser->at->text, slice_from("end")))
                break;
            *end = parse_statement(parser);
            parser_expect(parser, "%}");
        }
    }
    runtime_leave(parser->rt);
    return first;
}

static Node *parse_block(Parser *parser, bool in_loop)
{
    bool outer = parser->in_loop;
    parser_accept(parser, ":");
    parser_expect(parser, "%}");
    parser->in_loop = in_loop;
    Node *body = parse_body(parser);
    parser->in_loop = outer;
    return body;
}

static Node *close_block(Parser *parser, Node *opener, const char *word)
{
    if (parser->at->kind == LEXEME_END) {
        parser->rt->line = opener->line;
        runtime_fail(parser->rt, "the block has no '%s'", word);
    }
    parser_expect(parser, word);
    return opener;
}

static Node *parse_if(Parser *parser)
{
    Node *first = parser_node(parser, NODE_IF, NULL, NULL), *branch = first;
    for (;; branch = branch->parts[2]) {
        branch->parts[0] = parse_tuple(parser, parse_or);
        branch->parts[1] = parse_block(parser, parser->in_loop);
        if (!parser_accept(parser, "elif"))
            break;
        branch->parts[2] = parser_node(parser, NODE_IF, NULL, NULL);
    }
    if (parser_accept(parser, "else"))
        branch->parts[2] = parse_block(parser, parser->in_loop);
    return close_block(parser, first, "endif");
}

static void check_target(Parser *parser, const Node *target)
{
    if (target->kind != NODE_NAME && target->kind != NODE_TUPLE)
        runtime_fail(parser->rt, "only names can be assigned to");
    for (const Node *item = target->parts[0]; item; item = item->next)
        check_target(parser, item);
}

static Node *parse_target(Parser *parser)
{
    Node *target = parse_tuple(parser, parse_primary);
    check_target(parser, target);
    return target;
}

static Node *parse_for(Parser *parser)
{
    Node *node = parser_node(parser, NODE_FOR, parse_target(parser), NULL);
    parser_expect(parser, "in");
    node->parts[1] = parse_tuple(parser, parse_or);
    if (parser_accept(parser, "if"))
        node->parts[2] = parse_expression(parser);
    if (parser_accept(parser, "recursive"))
        runtime_fail(parser->rt, "recursive loops are not supported");
    node->parts[3] = parse_block(parser, true);
    if (parser_accept(parser, "else"))
        node->parts[4] = parse_block(parser, parser->in_loop);
    return close_block(parser, node, "endfor");
}

/* The text of a block, through the filters in its tag. */
static Node *parse_capture(Parser *parser, bool starts_with_filter, const char *end_word)
{
    Node *capture = parser_node(parser, NODE_CAPTURE, NULL, NULL);
    Node *value = starts_with_filter ? parse_filter(parser, capture) : capture;
    while (parser_accept(parser, "|"))
        value = parse_filter(parser, value);
    capture->parts[0] = parse_block(parser, false);
    return close_block(parser, value, end_word);
}

static Node *parse_set(Parser *parser)
{
    Node *target = parse_target(parser);
    if (parser_accept(parser, ".")) {
        target = parser_node(parser, NODE_ATTRIBUTE, target, NULL);
        target->name = parser_name(parser);
    }
    Node *node = parser_node(parser, NODE_SET, target, NULL);
    node->parts[1] = parser_accept(parser, "=") ? parse_tuple(parser, parse_expression)
                                                : parse_capture(parser, false, "endset");
    return node;
}

static Node *parse_macro(Parser *parser)
{
    Node *node = parser_node(parser, NODE_MACRO, NULL, NULL);
    node->name = parser_name(parser);
    parser_expect(parser, "(");
    for (Node **end = &node->parts[0]; !parser_accept(parser, ")"); end = &(*end)->next) {
        if (node->parts[0])
            parser_expect(parser, ",");
        *end = parser_node(parser, NODE_KEYWORD, NULL, NULL);
        (*end)->name = parser_name(parser);
        if (parser_accept(parser, "="))
            (*end)->parts[0] = parse_expression(parser);
    }
    node->parts[1] = parse_block(parser, false);
    return close_block(parser, node, "endmacro");
}

static Node *parse_statement(Parser *parser)
{
    Slice tag = parser_name(parser);
    if (slice_is(tag, "if"))
        return parse_if(parser);
    if (slice_is(tag, "for"))
        return parse_for(parser);
    if (slice_is(tag, "set"))
        return parse_set(parser);
    if (slice_is(tag, "macro"))
        return parse_macro(parser);
    if (slice_is(tag, "filter"))
        return parser_node(parser, NODE_OUTPUT, parse_capture(parser, true, "endfilter"), NULL);
    if (slice_is(tag, "generation"))
        return parser_node(parser, NODE_OUTPUT, parse_capture(parser, false, "endgeneration"),
                           NULL);
    if (!slice_is(tag, "break") && !slice_is(tag, "continue"))
        runtime_fail(parser->rt, "the tag '%.*s' is not supported", SHOWN(tag));
    if (!parser->in_loop)
        runtime_fail(parser->rt, "'%.*s' is not directly in a loop", SHOWN(tag));
    return parser_node(parser, slice_is(tag, "break") ? NODE_BREAK : NODE_CONTINUE, NULL, NULL);
}
/* NOLINTEND(misc-no-recursion) */

const Node *parse_template(Runtime *rt, Slice source)
{
    Parser parser = {rt, lex_template(rt, source)};
    const Node *body = parse_body(&parser);
    if (parser.at->kind != LEXEME_END)
        runtime_fail(rt, "'%.*s' belongs to no open block", SHOWN(parser.at->text));
    return body;
}
