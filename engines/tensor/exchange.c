#include "engines/tensor/exchange.h"

#include <stdlib.h>

static int32_t *count_of(const Exchange *x, int peer, int expert)
{
    return &x->counts[(size_t)peer * (size_t)x->experts + (size_t)expert];
}

Exchange exchange_begin(Pass *pass, const Group *peers, const Share *rows, int experts, int most,
                        int busy)
{
    Exchange x = {peers, experts, NEW(int32_t, (size_t)peers->size * (size_t)experts)};
    x.saved = pass_typed_var(pass, I32, peers->size, experts)->value;
    if (pass->device->kernels->shapes_only) {
        for (int peer = 0; peer < peers->size; peer++)
            for (int e = 0; e < busy; e++)
                *count_of(&x, peer, group_share(peers, experts).first + e) = most;
        return x;
    }
    for (int e = 0; e < experts; e++)
        *count_of(&x, peers->rank, e) = rows[e].count;
    group_merge(peers, x.counts, tensor_bytes(x.saved));
    if (pass->recording)
        device_upload(pass->device, x.saved, x.counts);
    return x;
}

void exchange_end(Exchange *x)
{
    free(x->counts);
}

int exchange_arrivals(const Exchange *x, Share *rows)
{
    Share own = group_share(x->peers, x->experts);
    int total = 0;
    for (int e = 0; e < own.count; e++) {
        Share arrived = {total};
        for (int peer = 0; peer < x->peers->size; peer++)
            arrived.count += *count_of(x, peer, own.first + e);
        total += arrived.count;
        if (rows)
            rows[e] = arrived;
    }
    return total;
}

/* One parcel for each expert and peer, so that rows land where they are needed. Both sides list
 * them by expert, which is the order in which they match. */
static void move_rows(Device *device, const Exchange *x, Tensor home, Tensor away, bool leave_home)
{
    const Group *peers = x->peers;
    int each = x->experts / peers->size, n = 0, at_home = 0, at_away = 0;
    Parcel *parcels = NEW(Parcel, 2 * (size_t)x->experts);
    for (int e = 0; e < x->experts; e++) {
        int holder = e / each;
        Tensor own = tensor_rows(home, at_home, *count_of(x, peers->rank, e));
        at_home += own.rows;
        if (holder != peers->rank && own.rows)
            parcels[n++] = (Parcel){own, holder, leave_home};
        for (int peer = 0; peer < peers->size && holder == peers->rank; peer++) {
            Tensor theirs = tensor_rows(away, at_away, *count_of(x, peer, e));
            at_away += theirs.rows;
            if (theirs.rows && peer != peers->rank)
                parcels[n++] = (Parcel){theirs, peer, !leave_home};
            else if (theirs.rows)
                LAUNCH(device, copy, leave_home ? theirs : own, leave_home ? own : theirs);
        }
    }
    mesh_wait(peers->mesh, group_exchange(peers, parcels, n));
    free(parcels);
}

static void move_gradient(Pass *pass, const Node *node, bool leave_home)
{
    Tensor dx = pass_sole_gradient(pass, node->in[0]), dy = node->out->grad;
    if (pass->device->kernels->shapes_only)
        return;
    Exchange x = {node->group, node->saved.cols, NEW(int32_t, node->saved.size)};
    LAUNCH(pass->device, download, x.counts, node->saved);
    move_rows(pass->device, &x, leave_home ? dy : dx, leave_home ? dx : dy, leave_home);
    exchange_end(&x);
}

static void send_backward(Pass *pass, const Node *node)
{
    move_gradient(pass, node, false);
}

static void return_backward(Pass *pass, const Node *node)
{
    move_gradient(pass, node, true);
}

static Var *move(Pass *pass, const Exchange *exchange, Var *x, int rows, bool leave_home)
{
    Var *y = pass_var(pass, rows, x->value.cols);
    if (!pass->device->kernels->shapes_only)
        move_rows(pass->device, exchange, (leave_home ? x : y)->value, (leave_home ? y : x)->value,
                  leave_home);
    pass_record(pass, (Node){.backward = leave_home ? send_backward : return_backward,
                             .out = y,
                             .in = {x},
                             .saved = exchange->saved,
                             .group = exchange->peers});
    return y;
}

Var *send_to_experts(Pass *pass, const Exchange *exchange, Var *x)
{
    return move(pass, exchange, x, exchange_arrivals(exchange, NULL), true);
}

Var *return_from_experts(Pass *pass, const Exchange *exchange, Var *x, int rows)
{
    return move(pass, exchange, x, rows, false);
}
