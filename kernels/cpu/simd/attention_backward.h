/* Attention's backward pass. One task owns a key head of a prompt and of all replies that share
 * it, so the prompt's gradients add up in a fixed order. With P the recomputed weights:
 *
 *   dS = scale * P * (dY V' - dY . Y)     dQ = dS K     dK += dS' Q     dV += P' dY */
#pragma once

#include "kernels/cpu/simd/attention.h"

enum { BACKWARD_ROWS = 8 * TILE_ROWS };

typedef struct {
    Tensor dqkv, dy, y, log_sum, qkv;
    Blocks blocks, swapped; /* swapped: values in the key layout, keys in the value layout. */
    float *dkeys, *dvalues; /* [position][padded] */
    float *queries, *doutputs, *dqueries; /* [BACKWARD_ROWS][padded] */
    float *weights, *dscores;             /* [BACKWARD_ROWS][score stride] */
} Backward;

INLINE size_t backward_floats(const Attention *a)
{
    return 6 * sequence_floats(a) +
           BACKWARD_ROWS * (3 * padded_width(a->heads) + 2 * score_stride(a));
}

static void place_backward(Backward *b, const Attention *a, float *scratch)
{
    size_t sequence = sequence_floats(a), vectors = BACKWARD_ROWS * padded_width(a->heads);
    b->blocks = scratch_blocks(a, scratch);
    b->swapped = scratch_blocks(a, scratch + 2 * sequence);
    b->dkeys = scratch + 4 * sequence;
    b->dvalues = b->dkeys + sequence;
    b->queries = b->dvalues + sequence;
    b->doutputs = b->queries + vectors;
    b->dqueries = b->doutputs + vectors;
    b->weights = b->dqueries + vectors;
    b->dscores = b->weights + BACKWARD_ROWS * score_stride(a);
}

/* total[n_keys][width] += left' x right, over `rows` queries. */
static void add_transposed_product(float *total, const float *left, const float *right, int rows,
                                   int n_keys, const Attention *a)
{
    small_product(&(Tile){.rows = n_keys,
                          .cols = a->heads.width,
                          .depth = rows,
                          .a = floats(left),
                          .a_row = 1,
                          .a_step = score_stride(a),
                          .b = floats(right),
                          .b_panel = LANES,
                          .b_step = padded_width(a->heads),
                          .c = total,
                          .c_row = padded_width(a->heads),
                          .c_panel = LANES,
                          .resume = true});
}

static void queries_backward(const Backward *b, const Queries *q, int first, int rows)
{
    const Attention *a = q->attention;
    int width = a->heads.width, n_keys = keys_seen(q, first + rows - 1);
    size_t padded = padded_width(a->heads), stride = score_stride(a);
    for (int r = 0; r < rows; r++) {
        row_convert(floats(b->queries + r * padded), query_part(q, first + r, b->qkv, width),
                    width);
        row_convert(floats(b->doutputs + r * padded), query_part(q, first + r, b->dy, width),
                    width);
    }
    times_keys(b->weights, stride, b->queries, rows, &b->blocks, n_keys, a->heads);
    times_keys(b->dscores, stride, b->doutputs, rows, &b->swapped, n_keys, a->heads);
    for (int r = 0; r < rows; r++) {
        float *weights = b->weights + r * stride, *dscores = b->dscores + r * stride;
        exponentiate(weights, keys_seen(q, first + r), n_keys, a->scale,
                     read_cell(query_part(q, first + r, b->log_sum, 1), 0));
        Vec expected = splat(row_dot(floats(b->doutputs + r * padded),
                                     query_part(q, first + r, b->y, width), width));
        for (int i = 0; i < n_keys; i += LANES)
            store(dscores + i, vmul(vmul(load(weights + i), splat(a->scale)),
                                    vsub(load(dscores + i), expected)));
    }
    times_values(b->dqueries, b->dscores, stride, rows, &b->swapped, n_keys, a->heads);
    for (int r = 0; r < rows; r++)
        row_convert(query_part(q, first + r, b->dqkv, width), floats(b->dqueries + r * padded),
                    width);
    add_transposed_product(b->dkeys, b->dscores, b->queries, rows, n_keys, a);
    add_transposed_product(b->dvalues, b->weights, b->doutputs, rows, n_keys, a);
}

/* Positions before the span's own keep their blocks and their running gradients. */
static void span_backward(const Backward *b, const Queries *q)
{
    Heads h = q->attention->heads;
    Span span = q->span;
    size_t own = (size_t)span.past * padded_width(h);
    size_t bytes = (size_t)span.length * padded_width(h) * sizeof(float);
    store_blocks(&b->blocks, span.past, b->qkv, span.row, span.length, q->key_col, q->value_col, h);
    store_blocks(&b->swapped, span.past, b->qkv, span.row, span.length, q->value_col, q->key_col,
                 h);
    memset(b->dkeys + own, 0, bytes);
    memset(b->dvalues + own, 0, bytes);
    for (int first = 0; first < span.length * q->group; first += BACKWARD_ROWS)
        queries_backward(b, q, first, MIN(BACKWARD_ROWS, span.length * q->group - first));
}

static void write_key_gradients(const Backward *b, const Queries *q)
{
    Heads h = q->attention->heads;
    for (int i = 0; i < q->span.length; i++) {
        int row = q->span.row + i;
        size_t at = (size_t)(q->span.past + i) * padded_width(h);
        row_convert(cells_at(b->dqkv, row, q->key_col), floats(b->dkeys + at), h.width);
        row_convert(cells_at(b->dqkv, row, q->value_col), floats(b->dvalues + at), h.width);
    }
}

static void attention_backward(Device *device, Tensor dqkv, Tensor dy, Tensor y, Tensor log_sum,
                               Tensor qkv, const Attention *a)
{
    const Span *spans = a->spans.data;
    float *workspace = host_workspace(device, (size_t)device->threads * backward_floats(a));
    PARALLEL_TASKS(device, y.size * (size_t)a->longest)
    for (int task = 0; task < a->spans.rows * a->heads.keys; task++) {
        int first = task / a->heads.keys, key_head = task % a->heads.keys;
        if (spans[first].past > 0)
            continue;
        Backward b = {.dqkv = dqkv, .dy = dy, .y = y, .log_sum = log_sum, .qkv = qkv};
        place_backward(&b, a, own_part(workspace, backward_floats(a)));
        Queries prompt = queries_of(a, first, key_head);
        span_backward(&b, &prompt);
        for (int s = first + 1; s < a->spans.rows && spans[s].past > 0; s++) {
            Queries reply = queries_of(a, s, key_head);
            assert(reply.span.source == prompt.span.row && reply.span.past == prompt.span.length);
            span_backward(&b, &reply);
            write_key_gradients(&b, &reply);
        }
        write_key_gradients(&b, &prompt);
    }
}
