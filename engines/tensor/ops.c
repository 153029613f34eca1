#include "engines/tensor/ops.h"

#include "engines/tensor/mirrored.h"

static void gather_backward(Pass *pass, const Node *node)
{
    Tensor dtable = pass_gradient_to_add_to(pass, node->in[0]);
    if (dtable.size)
        LAUNCH(pass->device, gather_backward, dtable, node->out->grad, node->saved);
}

static void gather_into(Pass *pass, Var *y, Var *table, Tensor ids, bool accumulate)
{
    LAUNCH(pass->device, gather, y->value, table->value, ids, accumulate);
    pass_record(pass, (Node){.backward = gather_backward, .out = y, .in = {table}, .saved = ids});
}

Var *gather(Pass *pass, Var *table, Tensor ids)
{
    Var *y = pass_var(pass, ids.rows, table->value.cols);
    gather_into(pass, y, table, ids, false);
    return y;
}

Var *gather_passing(Pass *pass, Var *table, Tensor ids)
{
    Var *y = pass_passing_var(pass, ids.rows, table->value.cols);
    gather_into(pass, y, table, ids, false);
    return y;
}

Var *gather_across(Pass *pass, const Group *group, Var *table, Tensor ids)
{
    return group->size == 1 ? gather(pass, table, ids)
                            : sum_partials(pass, group, gather_passing(pass, table, ids));
}

void add_gathered(Pass *pass, Var *x, Var *table, Tensor ids)
{
    gather_into(pass, x, table, ids, true);
}

/* The residual may take over dy, which nothing reads once more is added to it. */
void pass_to_residual(Pass *pass, Var *residual, Tensor dy)
{
    if (residual->grad_written)
        LAUNCH(pass->device, add, residual->grad, dy);
    else
        residual->grad = dy;
    residual->grad_written = true;
}

static void linear_backward(Pass *pass, const Node *node)
{
    Var *x = node->in[0], *weight = node->in[1], *residual = node->in[3];
    Tensor dy = node->out->grad;
    Gradient dx = pass_gradient(pass, x), dw = pass_gradient(pass, weight);
    Gradient dbias = pass_gradient(pass, node->in[2]);
    LAUNCH(pass->device, linear_backward, dx, dw, dbias, dy, x->value, weight->value);
    pass->flops += (dw.tensor.size ? 4.0 : 2.0) * (double)dy.size * x->value.cols;
    if (residual)
        pass_to_residual(pass, residual, dy);
}

static Var *linear_into(Pass *pass, Var *y, Var *x, Layer layer, Var *residual)
{
    device_linear(pass->device, y->value, x->value, layer.weight->value, value_of(layer.bias),
                  value_of(residual));
    pass->flops += 2.0 * (double)y->value.size * x->value.cols;
    pass_record(pass, (Node){.backward = linear_backward,
                             .out = y,
                             .in = {x, layer.weight, layer.bias, residual}});
    return y;
}

static void scale_backward(Pass *pass, const Node *node)
{
    LAUNCH(pass->device, multiply, node->out->grad, node->factor, (Tensor){0});
}

void scale_by(Pass *pass, Var *x, float factor)
{
    LAUNCH(pass->device, multiply, x->value, factor, (Tensor){0});
    pass_record(pass, (Node){.backward = scale_backward, .out = x, .factor = factor});
}

static void dropout_backward(Pass *pass, const Node *node)
{
    Var *x = node->out, *residual = node->in[0];
    Tensor dy = x->grad;
    x->grad = pass_scratch(pass, dy); /* A residual further on may share dy. */
    LAUNCH(pass->device, dropout, x->grad, dy, (Tensor){0}, node->dropout);
    if (residual)
        pass_to_residual(pass, residual, dy);
}

void dropout(Pass *pass, Var *x, Dropout spec, Var *residual)
{
    if (spec.rate == 0 && !residual)
        return;
    assert(spec.keys.rows == x->value.rows);
    LAUNCH(pass->device, dropout, x->value, x->value, value_of(residual), spec);
    pass_record(pass,
                (Node){.backward = dropout_backward, .out = x, .in = {residual}, .dropout = spec});
}

typedef Var *NewVar(Pass *, int rows, int cols);

static Var *plain_linear(Pass *pass, NewVar *new_var, Var *x, Layer layer, Var *residual)
{
    Var *y = new_var(pass, x->value.rows, layer.weight->value.rows);
    return linear_into(pass, y, x, layer, residual);
}

/* The adapter's product is added last, so while b is zeros the bits are the base model's. */
static Var *adapted_linear(Pass *pass, NewVar *new_var, Var *x, Layer layer, Var *residual)
{
    if (!layer.a)
        return plain_linear(pass, new_var, x, layer, residual);
    Var *narrow = plain_linear(pass, pass_var, x, (Layer){layer.a}, NULL);
    scale_by(pass, narrow, layer.scale);
    Var *base = plain_linear(pass, pass_passing_var, x, layer, residual);
    return plain_linear(pass, new_var, narrow, (Layer){layer.b}, base);
}

static Var *linear_of_own_outputs(Pass *pass, Var *x, Layer layer)
{
    const Group *ranks = &pass->mesh->tensor;
    Var *joined = join_rows(pass, ranks, x, false);
    Var *y = adapted_linear(pass, pass_var, joined, layer, NULL);
    rejoin_before(pass, ranks, joined, x, y);
    return y;
}

static void add_residual_backward(Pass *pass, const Node *node)
{
    pass_to_residual(pass, node->in[0], node->out->grad);
}

void add_residual(Pass *pass, Var *y, Var *residual)
{
    LAUNCH(pass->device, add, y->value, residual->value);
    pass_record(pass, (Node){.backward = add_residual_backward, .out = y, .in = {residual}});
}

static Var *linear_of_own_inputs(Pass *pass, Var *x, Layer layer, Var *residual)
{
    const Group *ranks = &pass->mesh->tensor;
    if (ranks->rank > 0)
        layer.bias = NULL; /* The sum is to have it once. */
    Var *y = sum_partials(pass, ranks, adapted_linear(pass, pass_passing_var, x, layer, NULL));
    if (residual)
        add_residual(pass, y, residual);
    return y;
}

Var *linear(Pass *pass, Var *x, Layer layer, Var *residual)
{
    assert(layer.split != SPLIT_OUTPUTS || !residual);
    return layer.split == SPLIT_OUTPUTS  ? linear_of_own_outputs(pass, x, layer)
           : layer.split == SPLIT_INPUTS ? linear_of_own_inputs(pass, x, layer, residual)
                                         : adapted_linear(pass, pass_var, x, layer, residual);
}

Var *scalar_head(Pass *pass, Var *x, Layer layer)
{
    Var *y = pass_typed_var(pass, F32, x->value.rows, layer.weight->value.rows);
    return linear_into(pass, y, x, layer, NULL);
}

static void norm_backward(Pass *pass, const Node *node)
{
    Var *x = node->in[0], *weight = node->in[1];
    Gradient dx = pass_gradient(pass, x), dw = pass_gradient(pass, weight);
    Gradient dbias = pass_gradient(pass, node->in[2]);
    LAUNCH(pass->device, norm_backward, dx, dw, dbias, node->out->grad, x->value, weight->value,
           node->norm);
}

static Var *normalize(Pass *pass, Var *x, Layer layer, Norm norm)
{
    Var *y = pass_var(pass, x->value.rows, x->value.cols);
    LAUNCH(pass->device, norm, y->value, x->value, layer.weight->value, value_of(layer.bias), norm);
    pass_record(pass, (Node){.backward = norm_backward,
                             .out = y,
                             .in = {x, layer.weight, layer.bias},
                             .norm = norm});
    return y;
}

Var *layer_norm(Pass *pass, Var *x, Layer layer, float eps)
{
    return normalize(pass, x, layer, (Norm){.centred = true, .eps = eps, .groups = 1});
}

Var *rms_norm(Pass *pass, Var *x, Layer layer, float eps)
{
    return normalize(pass, x, layer, (Norm){.eps = eps, .groups = 1});
}

/* The query heads' norm is `queries`; this is the key heads', which follow them. */
static Norm key_norm(Norm queries, const Var *qkv, int width)
{
    int first = queries.groups * width;
    return (Norm){
        .eps = queries.eps, .first_col = first, .groups = (qkv->value.cols - first) / width / 2};
}

static void head_norm_backward(Pass *pass, const Node *node)
{
    Var *qkv = node->in[0];
    Gradient dqkv = {pass_sole_gradient(pass, qkv)};
    Norm norms[] = {node->norm, key_norm(node->norm, qkv, node->in[1]->value.cols)};
    LAUNCH(pass->device, copy, dqkv.tensor, node->out->grad);
    for (int i = 0; i < 2; i++) {
        Gradient dw = pass_gradient(pass, node->in[1 + i]);
        LAUNCH(pass->device, norm_backward, dqkv, dw, (Gradient){0}, node->out->grad, qkv->value,
               node->in[1 + i]->value, norms[i]);
    }
}

Var *head_norm(Pass *pass, Var *qkv, Layer queries, Layer keys, Heads heads, float eps)
{
    Var *y = pass_var(pass, qkv->value.rows, qkv->value.cols);
    Norm norm = {.eps = eps, .groups = heads.queries};
    LAUNCH(pass->device, copy, y->value, qkv->value);
    LAUNCH(pass->device, norm, y->value, qkv->value, queries.weight->value, (Tensor){0}, norm);
    LAUNCH(pass->device, norm, y->value, qkv->value, keys.weight->value, (Tensor){0},
           key_norm(norm, qkv, heads.width));
    pass_record(pass, (Node){.backward = head_norm_backward,
                             .out = y,
                             .in = {qkv, queries.weight, keys.weight},
                             .norm = norm});
    return y;
}

static void activate_backward(Pass *pass, const Node *node)
{
    Tensor dx = pass_sole_gradient(pass, node->in[0]);
    LAUNCH(pass->device, activate_backward, dx, node->out->grad, node->in[0]->value,
           node->activation);
}

static Var *activate_to_width(Pass *pass, Var *x, Activation activation, int width)
{
    Var *y = pass_var(pass, x->value.rows, width);
    LAUNCH(pass->device, activate, y->value, x->value, activation);
    pass_record(
        pass, (Node){.backward = activate_backward, .out = y, .in = {x}, .activation = activation});
    return y;
}

Var *activate(Pass *pass, Var *x, Activation activation)
{
    return activate_to_width(pass, x, activation, x->value.cols);
}

Var *gate(Pass *pass, Var *x, Activation activation)
{
    return activate_to_width(pass, x, activation, x->value.cols / 2);
}

static void rotate_backward(Pass *pass, const Node *node)
{
    LAUNCH(pass->device, rotate, node->out->grad, node->saved, node->attention.heads, true);
}

void rotate(Pass *pass, Var *qkv, Tensor angles, Heads heads)
{
    LAUNCH(pass->device, rotate, qkv->value, angles, heads, false);
    pass_record(
        pass,
        (Node){.backward = rotate_backward, .out = qkv, .saved = angles, .attention.heads = heads});
}

static void attention_backward(Pass *pass, const Node *node)
{
    Tensor dx = pass_sole_gradient(pass, node->in[0]);
    Attention spec = node->attention;
    spec.scratch = pass_scratch(pass, node->saved);
    spec.dbias = pass_gradient(pass, node->in[1]);
    LAUNCH(pass->device, attention_backward, dx, node->out->grad, node->out->value, node->saved,
           node->in[0]->value, &spec);
    pass->flops += node->flops;
}

Var *attention(Pass *pass, Var *qkv, Var *bias, const Attention *unbiased, double pairs)
{
    Attention spec = *unbiased;
    spec.bias = value_of(bias);
    int rows = qkv->value.rows;
    Var *y = pass_var(pass, rows, spec.heads.queries * spec.heads.width);
    Tensor log_sum = {0};
    if (pass->recording)
        log_sum = pass_lasting(pass, tensor_shape(F32, rows, spec.heads.queries));
    LAUNCH(pass->device, attention, y->value, log_sum, qkv->value, &spec);
    pass->flops += 4 * pairs * y->value.cols;
    pass_record(pass, (Node){.backward = attention_backward,
                             .out = y,
                             .in = {qkv, bias},
                             .saved = log_sum,
                             .attention = spec,
                             .flops = 8 * pairs * y->value.cols});
    return y;
}
