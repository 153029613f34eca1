#include "engines/text/jinja/evaluate.h"

#include "engines/text/jinja/builtins.h"

Scope *scope_create(Runtime *rt, const Scope *outer)
{
    Scope *scope = runtime_alloc(rt, sizeof *scope);
    scope->outer = outer;
    return scope;
}

static Value look_up(Runtime *rt, const Scope *scope, Slice name)
{
    for (; scope; scope = scope->outer) {
        runtime_spend(rt, 1);
        const Value *value = dict_find(rt, &scope->variables, make_string(name));
        if (value)
            return *value;
    }
    const Builtin *function = builtin_find(GLOBAL_FUNCTIONS, name);
    return function ? (Value){VALUE_FUNCTION, .function = {function}} : make_undefined(name);
}

/* NOLINTBEGIN(misc-no-recursion): runtime_enter caps the depth. */
static Value call_macro(const Closure *macro, const Call *call)
{
    Runtime *rt = call->rt;
    Scope *scope = scope_create(rt, macro->scope);
    size_t index = 0, taken = 0;
    for (const Node *parameter = macro->definition->parts[0]; parameter;
         parameter = parameter->next, index++) {
        Value name = make_string(parameter->name);
        const Value *given = index < call->positional.n ? &call->positional.items[index]
                                                        : dict_find(rt, &call->named, name);
        taken += given != NULL;
        Value value = given                 ? *given
                      : parameter->parts[0] ? evaluate(rt, parameter->parts[0], scope)
                                            : make_undefined(parameter->name);
        dict_set(rt, &scope->variables, name, value);
    }
    if (taken < call->positional.n + call->named.keys.n)
        runtime_fail(rt, "the macro '%.*s' is given an argument that it does not name",
                     SHOWN(macro->definition->name));
    return render_body(rt, macro->definition->parts[1], scope);
}

static void add_argument(Call *call, const Node *given, const Scope *scope)
{
    Runtime *rt = call->rt;
    if (given->kind == NODE_KEYWORD) {
        dict_set(rt, &call->named, make_string(given->name), evaluate(rt, given->parts[0], scope));
    } else if (given->kind == NODE_SPREAD) {
        List items = as_items(rt, evaluate(rt, given->parts[0], scope));
        for (size_t i = 0; i < items.n; i++)
            list_push(rt, &call->positional, items.items[i]);
    } else if (given->kind == NODE_SPREAD_NAMED) {
        Value named = evaluate(rt, given->parts[0], scope);
        if (named.kind != VALUE_DICT)
            refuse_operand(rt, "take named arguments from", named);
        for (size_t i = 0; i < named.dict->keys.n; i++)
            dict_set(rt, &call->named, named.dict->keys.items[i], named.dict->values.items[i]);
    } else {
        list_push(rt, &call->positional, evaluate(rt, given, scope));
    }
}

/* A call, a filter or a test. */
static Value apply(Runtime *rt, const Node *node, Value subject, const Scope *scope)
{
    Call call = {rt, .self = subject};
    for (const Node *given = node->parts[1]; given; given = given->next)
        add_argument(&call, given, scope);
    if (node->kind != NODE_CALL) {
        call.builtin = (node->kind == NODE_FILTER ? filter_named : test_named)(rt, node->name);
    } else if (subject.kind == VALUE_MACRO) {
        return call_macro(subject.macro, &call);
    } else if (subject.kind == VALUE_FUNCTION) {
        call.builtin = subject.function.builtin;
        call.self = subject.function.self ? *subject.function.self : make_none();
    } else if (subject.kind == VALUE_UNDEFINED) {
        runtime_fail(rt, "the function or method '%.*s' is not supported", SHOWN(subject.string));
    } else {
        refuse_operand(rt, "call", subject);
    }
    return builtin_call(&call);
}

static Value evaluate_container(Runtime *rt, const Node *node, const Scope *scope)
{
    Value items = make_list(rt, node->kind == NODE_TUPLE ? VALUE_TUPLE : VALUE_LIST);
    for (const Node *item = node->parts[0]; item; item = item->next)
        list_push(rt, items.list, evaluate(rt, item, scope));
    if (node->kind != NODE_DICT)
        return items;
    Value dict = make_dict(rt, VALUE_DICT);
    for (size_t i = 0; i < items.list->n; i += 2)
        dict_set(rt, dict.dict, items.list->items[i], items.list->items[i + 1]);
    return dict;
}

static Value compare(Runtime *rt, Value left, const Node *links, const Scope *scope)
{
    for (; links; links = links->next) {
        Value right = evaluate(rt, links->parts[1], scope);
        if (!is_truthy(operate(rt, links->op, left, right)))
            return make_bool(false);
        left = right;
    }
    return make_bool(true);
}

static Value evaluate_slice(Runtime *rt, const Node *node, Value owner, const Scope *scope)
{
    Value bounds[3];
    for (int i = 0; i < 3; i++)
        bounds[i] = node->parts[i + 1] ? evaluate(rt, node->parts[i + 1], scope) : make_none();
    return get_slice(rt, owner, bounds[0], bounds[1], bounds[2]);
}

/* The expressions that start by evaluating their first part. */
static Value evaluate_after(Runtime *rt, const Node *node, Value first, const Scope *scope)
{
    const Node *second = node->parts[1];
    switch (node->kind) {
    case NODE_ATTRIBUTE: return get_attribute(rt, first, node->name);
    case NODE_ITEM: return get_item(rt, first, evaluate(rt, second, scope));
    case NODE_SLICE: return evaluate_slice(rt, node, first, scope);
    case NODE_NOT: return make_bool(!is_truthy(first));
    case NODE_AND: return is_truthy(first) ? evaluate(rt, second, scope) : first;
    case NODE_OR: return is_truthy(first) ? first : evaluate(rt, second, scope);
    case NODE_OPERATION: return operate(rt, node->op, first, evaluate(rt, second, scope));
    case NODE_COMPARISON: return compare(rt, first, second, scope);
    case NODE_CONDITIONAL:
        second = is_truthy(first) ? second : node->parts[2];
        return second ? evaluate(rt, second, scope) : make_undefined(slice_from("else"));
    default: return apply(rt, node, first, scope);
    }
}

Value evaluate(Runtime *rt, const Node *expression, const Scope *scope)
{
    int outer_line = rt->line;
    rt->line = expression->line;
    runtime_enter(rt);
    Value value;
    switch (expression->kind) {
    case NODE_LITERAL: value = expression->literal; break;
    case NODE_NAME: value = look_up(rt, scope, expression->name); break;
    case NODE_LIST:
    case NODE_TUPLE:
    case NODE_DICT: value = evaluate_container(rt, expression, scope); break;
    case NODE_CAPTURE:
        value = render_body(rt, expression->parts[0], scope_create(rt, scope));
        break;
    default:
        value = evaluate_after(rt, expression, evaluate(rt, expression->parts[0], scope), scope);
    }
    runtime_leave(rt);
    rt->line = outer_line;
    return value;
}
/* NOLINTEND(misc-no-recursion) */
