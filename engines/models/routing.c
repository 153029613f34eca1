#include "engines/models/routing.h"

#include "engines/tensor/exchange.h"
#include "engines/tensor/mirrored.h"

/* The tensor ranks all route the same rows, so the first alone answers for their balance. */
static Balance *balance_of(const Pass *pass)
{
    return pass->mesh->tensor.rank == 0 ? pass->balance : NULL;
}

static void route_backward(Pass *pass, const Node *node)
{
    Var *logits = node->in[0];
    Balance *balance = balance_of(pass);
    Tensor slopes = pass_scratch(pass, tensor_shape(F32, 1, logits->value.cols));
    if (balance)
        device_upload(pass->device, slopes, balance->slopes);
    Tensor dlogits = pass_sole_gradient(pass, logits);
    LAUNCH(pass->device, route_backward, dlogits, node->out->grad, balance ? slopes : (Tensor){0},
           logits->value, node->saved, pass->row_uses, node->renormalizes);
}

static void add_to_tally(Device *device, Balance *balance, Tensor tally)
{
    float *sums = NEW(float, tally.size);
    LAUNCH(device, download, sums, tally);
    for (size_t i = 0; i < tally.size; i++)
        balance->tally[i] += sums[i];
    free(sums);
}

/* Fills `chosen`, and returns those experts' weights. */
static Var *route(Pass *pass, Var *logits, Tensor chosen, bool renormalizes)
{
    Var *weights = pass_typed_var(pass, F32, chosen.rows, chosen.cols);
    Tensor tally = pass_scratch(pass, tensor_shape(F32, 2, logits->value.cols));
    Balance *balance = balance_of(pass);
    bool counts = balance && !balance->slopes;
    LAUNCH(pass->device, route, chosen, weights->value, counts ? tally : (Tensor){0}, logits->value,
           pass->row_uses, renormalizes);
    if (counts)
        add_to_tally(pass->device, balance, tally);
    pass_record(pass, (Node){.backward = route_backward,
                             .out = weights,
                             .in = {logits},
                             .saved = chosen,
                             .renormalizes = renormalizes});
    return weights;
}

/* A copy of a row for each of its experts that this rank reaches, sorted by expert and then by row.
 */
typedef struct {
    Share reached;
    Share *copies; /* Those of each of those experts. */
    int n_copies;
    Tensor sources; /* Each copy's row. */
    Tensor places;  /* Shaped as `chosen`: which copy each choice is, or -1. */
} Dispatch;

/* No routing gives more copies, nor more to one expert. */
static void imagine_worst(Dispatch *d, Tensor chosen)
{
    int busy = MIN(chosen.cols, d->reached.count);
    for (int e = 0; e < busy; e++)
        d->copies[e] = (Share){e * chosen.rows, chosen.rows};
    d->n_copies = busy * chosen.rows;
}

/* Turns each choice into its place among the copies, in place. */
static void sort_choices(Dispatch *d, int32_t *choices, int32_t *sources, int rows, int each)
{
    for (int i = rows * each - 1; i >= 0; i--) {
        /* After a device's failure, downloads give zeros: one expert, again and again. */
        bool repeats = i % each && choices[i] == choices[i - 1];
        int own = choices[i] - d->reached.first;
        choices[i] = !repeats && own >= 0 && own < d->reached.count ? own : -1;
        if (choices[i] >= 0)
            d->copies[own].count++;
    }
    for (Share *copies = d->copies; copies < d->copies + d->reached.count; copies++) {
        int count = copies->count;
        *copies = (Share){d->n_copies, 0};
        d->n_copies += count;
    }
    for (int i = 0; i < rows * each; i++) {
        if (choices[i] < 0)
            continue;
        Share *copies = &d->copies[choices[i]];
        choices[i] = copies->first + copies->count++;
        sources[choices[i]] = i / each;
    }
}

static Dispatch plan_dispatch(Pass *pass, Tensor chosen, Share reached)
{
    Dispatch d = {reached, NEW(Share, reached.count)};
    int32_t *choices = NULL, *sources = NULL;
    if (pass->device->kernels->shapes_only) {
        imagine_worst(&d, chosen);
    } else {
        choices = NEW(int32_t, 2 * chosen.size);
        sources = choices + chosen.size;
        LAUNCH(pass->device, download, choices, chosen);
        sort_choices(&d, choices, sources, chosen.rows, chosen.cols);
    }
    d.places = pass_typed_var(pass, I32, chosen.rows, chosen.cols)->value;
    d.sources = pass_scratch(pass, tensor_shape(I32, d.n_copies, 1));
    device_upload(pass->device, d.places, choices);
    if (d.n_copies)
        device_upload(pass->device, d.sources, sources);
    free(choices);
    return d;
}

static void copy_rows_backward(Pass *pass, const Node *node)
{
    Gradient dx = pass_gradient(pass, node->in[0]);
    LAUNCH(pass->device, mix, dx.tensor, node->out->grad, node->saved, (Tensor){0},
           dx.accumulate ? dx.tensor : (Tensor){0});
}

static Var *copy_rows(Pass *pass, Var *x, const Dispatch *d)
{
    Var *y = pass_var(pass, d->n_copies, x->value.cols);
    if (d->n_copies)
        LAUNCH(pass->device, gather, y->value, x->value, d->sources, false);
    pass_record(pass,
                (Node){.backward = copy_rows_backward, .out = y, .in = {x}, .saved = d->places});
    return y;
}

static Tensor some_rows(Tensor x, Share rows)
{
    return tensor_rows(x, rows.first, rows.count);
}

/* Each expert writes its own rows of x's gradient, so none adds to another's. */
static void expert_linear_backward(Pass *pass, const Node *node)
{
    Var *x = node->in[0], *weight = node->in[1];
    Tensor dy = some_rows(node->out->grad, node->rows);
    Gradient dx = {some_rows(pass_gradient(pass, x).tensor, node->rows)};
    Gradient dw = pass_gradient(pass, weight);
    LAUNCH(pass->device, linear_backward, dx, dw, (Gradient){0}, dy,
           some_rows(x->value, node->rows), weight->value);
    pass->flops += (dw.tensor.size ? 4.0 : 2.0) * (double)dy.size * x->value.cols;
}

/* An expert without rows writes no gradient, which gradients.c takes for zeros. */
static Var *expert_linear(Pass *pass, Var *x, Var *const *weights, Share held, const Share *copies)
{
    weights += held.first;
    Var *y = pass_var(pass, x->value.rows, weights[0]->value.rows);
    for (int e = 0; e < held.count; e++) {
        Share rows = copies[e];
        if (!rows.count)
            continue;
        device_linear(pass->device, some_rows(y->value, rows), some_rows(x->value, rows),
                      weights[e]->value, (Tensor){0}, (Tensor){0});
        pass_record(pass, (Node){.backward = expert_linear_backward,
                                 .out = y,
                                 .in = {x, weights[e]},
                                 .rows = rows});
    }
    pass->flops += 2.0 * (double)y->value.size * x->value.cols;
    return y;
}

/* x has `copies[e]` for each expert of this rank, and may have no rows at all. */
static Var *run_experts(Pass *pass, const Experts *experts, Activation activation, Var *x,
                        const Share *copies)
{
    if (!x->value.rows)
        return x;
    Var *up = expert_linear(pass, x, experts->up, experts->held, copies);
    return expert_linear(pass, gate(pass, up, activation), experts->down, experts->held, copies);
}

/* The same where the experts are spread over the peers. */
static Var *run_with_peers(Pass *pass, const Experts *experts, Activation activation, Var *x,
                           const Dispatch *d)
{
    Exchange exchange = exchange_begin(pass, &pass->mesh->expert_peers, d->copies, d->reached.count,
                                       d->places.rows, MIN(d->places.cols, experts->held.count));
    Share *arrivals = NEW(Share, experts->held.count);
    exchange_arrivals(&exchange, arrivals);
    Var *results =
        run_experts(pass, experts, activation, send_to_experts(pass, &exchange, x), arrivals);
    results = return_from_experts(pass, &exchange, results, d->n_copies);
    free(arrivals);
    exchange_end(&exchange);
    return results;
}

static void mix_backward(Pass *pass, const Node *node)
{
    Var *results = node->in[0], *weights = node->in[1], *residual = node->in[2];
    weights->grad = pass_scratch(pass, weights->value); /* In F32. */
    Tensor dweights = pass_sole_gradient(pass, weights);
    Tensor dresults = pass_sole_gradient(pass, results);
    LAUNCH(pass->device, mix_backward, dresults, dweights, node->out->grad, results->value,
           node->saved, weights->value);
    if (residual)
        pass_to_residual(pass, residual, node->out->grad);
}

static Var *mix(Pass *pass, Var *results, Var *weights, Tensor places, Var *residual, int width)
{
    bool is_whole = pass->mesh->tensor.size == 1;
    Var *y = (is_whole ? pass_var : pass_passing_var)(pass, places.rows, width);
    LAUNCH(pass->device, mix, y->value, results->value, places, weights->value, value_of(residual));
    pass_record(pass, (Node){.backward = mix_backward,
                             .out = y,
                             .in = {results, weights, residual},
                             .saved = places});
    return y;
}

Var *mixture_of_experts(Pass *pass, const Model *model, const Experts *experts, Var *x,
                        Var *residual)
{
    const Architecture *shape = &model->shape;
    const Group *ranks = &pass->mesh->tensor;
    Var *joined = join_rows(pass, ranks, x, false);
    Var *logits = scalar_head(pass, joined, experts->router);
    rejoin_before(pass, ranks, joined, x, logits);
    Tensor chosen = pass_typed_var(pass, I32, joined->value.rows, shape->experts.chosen)->value;
    Var *weights = route(pass, logits, chosen, shape->experts.renormalizes);

    Dispatch d = plan_dispatch(pass, chosen, experts->reached);
    Var *copies = copy_rows(pass, joined, &d);
    Var *results = pass->mesh->expert_peers.size > 1
                       ? run_with_peers(pass, experts, shape->activation, copies, &d)
                       : run_experts(pass, experts, shape->activation, copies, d.copies);
    free(d.copies);

    if (ranks->size == 1)
        return mix(pass, results, weights, d.places, residual, shape->width);
    Var *y = sum_partials(pass, ranks, mix(pass, results, weights, d.places, NULL, shape->width));
    if (residual)
        add_residual(pass, y, residual);
    return y;
}
