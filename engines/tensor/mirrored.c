#include "engines/tensor/mirrored.h"

static void gather_now(const Group *group, Tensor whole, Tensor part)
{
    mesh_wait(group->mesh, group_all_gather(group, whole, part));
}

static void scatter_now(const Group *group, Tensor part, Tensor whole)
{
    mesh_wait(group->mesh, group_reduce_scatter(group, part, whole));
}

static void join_rows_backward(Pass *pass, const Node *node)
{
    Gradient dx = pass_gradient(pass, node->in[0]);
    Tensor own = dx.accumulate ? group_own_part(node->group, node->out->grad) : dx.tensor;
    scatter_now(node->group, own, node->out->grad);
    if (dx.accumulate)
        LAUNCH(pass->device, add, dx.tensor, own);
}

Var *join_rows(Pass *pass, const Group *group, Var *x, bool lasts)
{
    if (group->size == 1 || !pass->splits_rows)
        return x;
    Var *y =
        (lasts ? pass_var : pass_passing_var)(pass, x->value.rows * group->size, x->value.cols);
    gather_now(group, y->value, x->value);
    pass_record(pass, (Node){.backward = join_rows_backward, .out = y, .in = {x}, .group = group});
    return y;
}

static void rejoin(Pass *pass, const Node *node)
{
    Var *joined = node->in[0];
    joined->value = pass_scratch(pass, joined->value);
    gather_now(node->group, joined->value, node->in[1]->value);
}

void rejoin_before(Pass *pass, const Group *group, Var *joined, Var *x, Var *consumer)
{
    if (joined != x)
        pass_record(pass,
                    (Node){.backward = rejoin, .out = consumer, .in = {joined, x}, .group = group});
}

static void sum_partials_backward(Pass *pass, const Node *node)
{
    gather_now(node->group, pass_sole_gradient(pass, node->in[0]), node->out->grad);
}

Var *sum_partials(Pass *pass, const Group *group, Var *partial)
{
    if (!pass->splits_rows) {
        assert(!pass->recording);
        mesh_wait(group->mesh, group_all_reduce(group, partial->value));
        return partial;
    }
    Var *y = pass_var(pass, partial->value.rows / group->size, partial->value.cols);
    scatter_now(group, y->value, partial->value);
    pass_record(
        pass, (Node){.backward = sum_partials_backward, .out = y, .in = {partial}, .group = group});
    return y;
}

/* `parcels` has, for each context rank, these rows of its queries, keys and values. */
static void sort_heads(Pass *pass, Tensor parcels, Tensor own_rows, Heads heads, bool packs)
{
    int ranks = pass->mesh->context.size, counts[] = {heads.queries, heads.keys, heads.keys};
    for (int rank = 0; rank < ranks; rank++) {
        Tensor parcel = tensor_rows(parcels, rank * own_rows.rows, own_rows.rows);
        for (int kind = 0, at = 0; kind < 3 && counts[kind]; kind++) {
            int width = counts[kind] / ranks * heads.width, from = at * ranks + rank * width;
            if (packs)
                LAUNCH(pass->device, copy_columns, parcel, at, own_rows, from, width);
            else
                LAUNCH(pass->device, copy_columns, own_rows, from, parcel, at, width);
            at += width;
        }
    }
}

static void to_own_heads(Pass *pass, Tensor own_heads, Tensor own_rows, Heads heads)
{
    Tensor parcels = pass_scratch(pass, own_heads);
    sort_heads(pass, parcels, own_rows, heads, true);
    mesh_wait(pass->mesh, group_all_to_all(&pass->mesh->context, own_heads, parcels));
}

static void to_own_rows(Pass *pass, Tensor own_rows, Tensor own_heads, Heads heads)
{
    Tensor parcels = pass_scratch(pass, own_heads);
    mesh_wait(pass->mesh, group_all_to_all(&pass->mesh->context, parcels, own_heads));
    sort_heads(pass, parcels, own_rows, heads, false);
}

static void split_heads_backward(Pass *pass, const Node *node)
{
    to_own_rows(pass, pass_sole_gradient(pass, node->in[0]), node->out->grad,
                node->attention.heads);
}

Var *split_heads(Pass *pass, Var *x, Heads heads)
{
    int ranks = pass->mesh->context.size;
    if (ranks == 1)
        return x;
    Var *y = pass_var(pass, x->value.rows * ranks, x->value.cols / ranks);
    to_own_heads(pass, y->value, x->value, heads);
    pass_record(
        pass,
        (Node){.backward = split_heads_backward, .out = y, .in = {x}, .attention.heads = heads});
    return y;
}

static void join_heads_backward(Pass *pass, const Node *node)
{
    to_own_heads(pass, pass_sole_gradient(pass, node->in[0]), node->out->grad,
                 node->attention.heads);
}

Var *join_heads(Pass *pass, Var *x, Heads heads)
{
    int ranks = pass->mesh->context.size;
    if (ranks == 1)
        return x;
    Var *y = pass_var(pass, x->value.rows / ranks, x->value.cols * ranks);
    to_own_rows(pass, y->value, x->value, heads);
    pass_record(
        pass,
        (Node){.backward = join_heads_backward, .out = y, .in = {x}, .attention.heads = heads});
    return y;
}
