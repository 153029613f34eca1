/* Runs statements. */
#include "engines/text/jinja/evaluate.h"
#include "engines/text/jinja/printing.h"

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } Flow;

/* NOLINTBEGIN(misc-no-recursion): runtime_enter caps the depth, and the parser a target's. */
static Flow execute(Builder *out, const Node *statements, Scope *scope);

static void assign(Runtime *rt, const Node *target, Value value, Scope *scope)
{
    if (target->kind == NODE_NAME) {
        dict_set(rt, &scope->variables, make_string(target->name), value);
    } else if (target->kind == NODE_ATTRIBUTE) {
        Value owner = evaluate(rt, target->parts[0], scope);
        if (owner.kind != VALUE_NAMESPACE)
            refuse_operand(rt, "set an attribute of", owner);
        dict_set(rt, owner.dict, make_string(target->name), value);
    } else {
        List items = as_items(rt, value);
        const Node *part = target->parts[0];
        size_t n = 0;
        for (; part && n < items.n; part = part->next)
            assign(rt, part, items.items[n++], scope);
        if (part || n < items.n)
            runtime_fail(rt, "%zu values do not match the names that they are given to", items.n);
    }
}

static List loop_items(Runtime *rt, const Node *node, const Scope *scope)
{
    List all = as_items(rt, evaluate(rt, node->parts[1], scope)), kept = {0};
    if (!node->parts[2])
        return all;
    Scope *trial = scope_create(rt, scope);
    for (size_t i = 0; i < all.n; i++) {
        assign(rt, node->parts[0], all.items[i], trial);
        if (is_truthy(evaluate(rt, node->parts[2], trial)))
            list_push(rt, &kept, all.items[i]);
    }
    return kept;
}

static Flow execute_for(Builder *out, const Node *node, const Scope *scope)
{
    Runtime *rt = out->rt;
    Loop *loop = runtime_alloc(rt, sizeof *loop);
    loop->items = loop_items(rt, node, scope);
    Scope *turn = scope_create(rt, scope);
    bool finished_a_turn = false;
    for (size_t i = 0; i < loop->items.n; i++) {
        loop->index = i;
        turn->variables.keys.n = turn->variables.values.n = 0;
        assign(rt, node->parts[0], loop->items.items[i], turn);
        dict_set(rt, &turn->variables, make_string(slice_from("loop")),
                 (Value){VALUE_LOOP, .loop = loop});
        Flow flow = execute(out, node->parts[3], turn);
        finished_a_turn |= flow == FLOW_ON;
        if (flow == FLOW_BREAK)
            break;
    }
    return finished_a_turn ? FLOW_ON : execute(out, node->parts[4], scope_create(rt, scope));
}

static Flow execute_one(Builder *out, const Node *node, Scope *scope)
{
    Runtime *rt = out->rt;
    Node *const *parts = node->parts;
    rt->line = node->line;
    switch (node->kind) {
    case NODE_BREAK: return FLOW_BREAK;
    case NODE_CONTINUE: return FLOW_CONTINUE;
    case NODE_FOR: return execute_for(out, node, scope);
    case NODE_IF:
        return execute(out, parts[is_truthy(evaluate(rt, parts[0], scope)) ? 1 : 2], scope);
    case NODE_SET: assign(rt, parts[0], evaluate(rt, parts[1], scope), scope); break;
    case NODE_OUTPUT: builder_add(out, to_text(rt, evaluate(rt, parts[0], scope))); break;
    default: {
        Closure *macro = runtime_alloc(rt, sizeof *macro);
        *macro = (Closure){node, scope};
        dict_set(rt, &scope->variables, make_string(node->name),
                 (Value){VALUE_MACRO, .macro = macro});
    }
    }
    return FLOW_ON;
}

static Flow execute(Builder *out, const Node *statements, Scope *scope)
{
    Flow flow = FLOW_ON;
    runtime_enter(out->rt);
    for (; statements && flow == FLOW_ON; statements = statements->next)
        flow = execute_one(out, statements, scope);
    runtime_leave(out->rt);
    return flow;
}
/* NOLINTEND(misc-no-recursion) */

Value render_body(Runtime *rt, const Node *statements, Scope *scope)
{
    Builder out = {rt};
    execute(&out, statements, scope);
    return make_built(&out);
}
