#include "engines/tensor/slices.h"

#include "engines/tensor/ops.h"

static void take_rows_backward(Pass *pass, const Node *node)
{
    Tensor dx = pass_gradient_to_add_to(pass, node->in[0]);
    LAUNCH(pass->device, add, tensor_rows(dx, node->rows.first, node->rows.count), node->out->grad);
}

Var *take_rows(Pass *pass, Var *x, Share rows)
{
    Var *y = pass_input(pass, tensor_rows(x->value, rows.first, rows.count));
    pass_record(pass, (Node){.backward = take_rows_backward, .out = y, .in = {x}, .rows = rows});
    return y;
}

static void replace_rows_backward(Pass *pass, const Node *node)
{
    Tensor dy = node->out->grad, replaced = tensor_rows(dy, node->rows.first, node->rows.count);
    Tensor dpart = pass_sole_gradient(pass, node->in[1]);
    LAUNCH(pass->device, copy, dpart, replaced);
    LAUNCH(pass->device, zero, replaced);
    pass_to_residual(pass, node->in[0], dy);
}

Var *replace_rows(Pass *pass, Var *x, int first, Var *part)
{
    Var *y = pass_var(pass, x->value.rows, x->value.cols);
    LAUNCH(pass->device, copy, y->value, x->value);
    if (!part) {
        assert(!pass->recording);
        return y;
    }
    Share rows = {first, part->value.rows};
    LAUNCH(pass->device, copy, tensor_rows(y->value, first, rows.count), part->value);
    pass_record(pass,
                (Node){.backward = replace_rows_backward, .out = y, .in = {x, part}, .rows = rows});
    return y;
}

static void take_columns_backward(Pass *pass, const Node *node)
{
    Tensor dx = pass_sole_gradient(pass, node->in[0]), dy = node->out->grad;
    LAUNCH(pass->device, zero, dx);
    LAUNCH(pass->device, copy_columns, dx, node->rows.first, dy, 0, dy.cols);
}

Var *take_columns(Pass *pass, Var *x, Share columns)
{
    if (columns.count == x->value.cols)
        return x;
    Var *y = pass_var(pass, x->value.rows, columns.count);
    LAUNCH(pass->device, copy_columns, y->value, 0, x->value, columns.first, columns.count);
    pass_record(pass,
                (Node){.backward = take_columns_backward, .out = y, .in = {x}, .rows = columns});
    return y;
}

static int first_column(const Var *joined, const Var *part, bool is_right)
{
    return is_right ? joined->value.cols - part->value.cols : 0;
}

static void join_columns_backward(Pass *pass, const Node *node)
{
    for (int side = 0; side < 2; side++) {
        Var *part = node->in[side];
        if (!part)
            continue;
        Tensor dpart = pass_sole_gradient(pass, part);
        LAUNCH(pass->device, copy_columns, dpart, 0, node->out->grad,
               first_column(node->out, part, side), dpart.cols);
    }
}

Var *join_columns(Pass *pass, Var *left, Var *right, int cols)
{
    Var *parts[] = {left, right}, *y = pass_var(pass, parts[!left]->value.rows, cols);
    if (!left || !right)
        LAUNCH(pass->device, zero, y->value);
    for (int side = 0; side < 2; side++)
        if (parts[side])
            LAUNCH(pass->device, copy_columns, y->value, first_column(y, parts[side], side),
                   parts[side]->value, 0, parts[side]->value.cols);
    pass_record(pass, (Node){.backward = join_columns_backward, .out = y, .in = {left, right}});
    return y;
}
