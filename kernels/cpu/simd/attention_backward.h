/* Attention's backward pass. One task owns a key head of a prompt and of all replies that share
 * it, so the prompt's gradients add up in a fixed order. With P the recomputed weights:
 *
 *   dS = scale * P * (dY V' - dY . Y)     dQ = dS K     dK += dS' Q     dV += P' dY
 *
 * Dropout's mask multiplies dY V' in the first, and P in the last. */
#pragma once

#include "kernels/cpu/simd/attention.h"

enum { BACKWARD_ROWS = 8 * TILE_ROWS };

typedef struct {
    Tensor dqkv, dy, y, log_sum, qkv;
    Blocks blocks, swapped; /* swapped: values in the key layout, keys in the value layout. */
    float *dkeys, *dvalues; /* [position][padded] */
    float *queries, *doutputs, *dqueries; /* [BACKWARD_ROWS][padded] */
    float *weights, *dscores;             /* [BACKWARD_ROWS][score stride] */
    float *dbias; /* The task's set of runs, as spread_bias lays them out; or NULL. */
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
                                   int n_keys, const Queries *q)
{
    const Attention *a = q->attention;
    small_product(&(Tile){.rows = n_keys - q->first_key,
                          .cols = a->heads.width,
                          .depth = rows,
                          .a = floats(left + q->first_key),
                          .a_row = 1,
                          .a_step = score_stride(a),
                          .b = floats(right),
                          .b_panel = LANES,
                          .b_step = padded_width(a->heads),
                          .c = total + (size_t)q->first_key * padded_width(a->heads),
                          .c_row = padded_width(a->heads),
                          .c_panel = LANES,
                          .resume = true});
}

/* Turns one query's dY V' into dS, and its weights into those that the forward used. */
static void dropped_softmax_backward(float *dscores, float *weights, Vec expected, int n_keys,
                                     const Queries *q, int query)
{
    const Attention *a = q->attention;
    DropStream stream = query_stream(q, query);
    uint32_t threshold = drop_threshold(a->dropout.rate);
    Vec kept_scale = splat(drop_scale(a->dropout.rate));
    for (int i = q->first_block; i < n_keys; i += LANES) {
        Vec weight = load(weights + i),
            mask = drop_lanes(kept_scale, stream, (uint32_t)i, threshold);
        store(dscores + i,
              vmul(vmul(weight, splat(a->scale)), vsub(vmul(load(dscores + i), mask), expected)));
        store(weights + i, vmul(weight, mask));
    }
}

/* dS is zero outside the window, but was computed there from whatever the blocks held. */
static void bias_backward(float *dbias, float *dscores, const Queries *q, int query)
{
    int seen = keys_seen(q, query);
    memset(dscores + q->first_block, 0, (size_t)(q->first_key - q->first_block) * sizeof(float));
    memset(dscores + seen, 0, (size_t)(ROUND_UP(seen, LANES) - seen) * sizeof(float));
    add_bias_backward(dbias + query_head(q, query) * bias_floats(q->attention), dscores,
                      q->first_block, seen, query_position(q, query), q->attention);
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
    times_keys(b->weights, stride, b->queries, rows, &b->blocks, n_keys, q);
    times_keys(b->dscores, stride, b->doutputs, rows, &b->swapped, n_keys, q);
    for (int r = 0; r < rows; r++) {
        float *weights = b->weights + r * stride, *dscores = b->dscores + r * stride;
        int skipped = q->first_block;
        float scale = adjust_scores(weights, q, first + r);
        exponentiate(weights + skipped, keys_seen(q, first + r) - skipped, n_keys - skipped, scale,
                     read_cell(query_part(q, first + r, b->log_sum, 1), 0));
        Vec expected = splat(row_dot(floats(b->doutputs + r * padded),
                                     query_part(q, first + r, b->y, width), width));
        if (a->dropout.rate > 0) {
            dropped_softmax_backward(dscores, weights, expected, n_keys, q, first + r);
        } else {
            for (int i = skipped; i < n_keys; i += LANES)
                store(dscores + i, vmul(vmul(load(weights + i), splat(a->scale)),
                                        vsub(load(dscores + i), expected)));
        }
        if (b->dbias)
            bias_backward(b->dbias, dscores, q, first + r);
    }
    times_values(b->dqueries, b->dscores, stride, rows, &b->swapped, n_keys, q);
    for (int r = 0; r < rows; r++)
        row_convert(query_part(q, first + r, b->dqkv, width), floats(b->dqueries + r * padded),
                    width);
    add_transposed_product(b->dkeys, b->dscores, b->queries, rows, n_keys, q);
    add_transposed_product(b->dvalues, b->weights, b->doutputs, rows, n_keys, q);
}

/* Positions before the span's own keep their blocks and their running gradients. */
static void span_backward(const Backward *b, const Queries *q)
{
    Heads h = q->attention->heads;
    Span span = q->span;
    size_t own = (size_t)span.past * padded_width(h);
    size_t bytes = (size_t)span.length * padded_width(h) * sizeof(float);
    if (has_own_keys(q)) {
        store_blocks(&b->blocks, span.past, b->qkv, span.row, span.length, q->key_col, q->value_col,
                     h);
        store_blocks(&b->swapped, span.past, b->qkv, span.row, span.length, q->value_col,
                     q->key_col, h);
    }
    memset(b->dkeys + own, 0, bytes);
    memset(b->dvalues + own, 0, bytes);
    if (only_supplies(q)) {
        zero_queries(q, 0, span.length * q->group, b->dqkv, h.width);
        return;
    }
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

/* Whether the span needs no keys from the one before. */
INLINE bool leads(const Attention *a, int span)
{
    return a->keys == KEYS_REPLY || ((Span *)a->spans.data)[span].past == 0;
}

static void attention_backward(Device *device, Tensor dqkv, Tensor dy, Tensor y, Tensor log_sum,
                               Tensor qkv, const Attention *a)
{
    size_t all_threads = (size_t)device->threads * backward_floats(a);
    size_t set = a->heads.queries * bias_floats(a);
    size_t dsets = a->dbias.tensor.data ? (size_t)MAX(a->spans.rows, 1) : 0;
    float *workspace = host_workspace(device, all_threads + (1 + dsets) * set);
    const float *bias = spread_bias(workspace + all_threads, a);
    float *dbias =
        dsets ? memset(workspace + all_threads + set, 0, dsets * set * sizeof(float)) : NULL;
    PARALLEL_TASKS(device, y.size * (size_t)a->longest)
    for (int task = 0; task < a->spans.rows * a->heads.keys; task++) {
        int first = task / a->heads.keys, key_head = task % a->heads.keys;
        if (!leads(a, first))
            continue;
        Backward b = {.dqkv = dqkv, .dy = dy, .y = y, .log_sum = log_sum, .qkv = qkv};
        b.dbias = dbias ? dbias + first * set : NULL;
        place_backward(&b, a, own_part(workspace, backward_floats(a)));
        Queries leader = queries_of(a, first, key_head, bias);
        assert(leader.first_key == leader.span.past);
        span_backward(&b, &leader);
        for (int s = first + 1; s < a->spans.rows && !leads(a, s); s++) {
            Queries reply = queries_of(a, s, key_head, bias);
            int shared = a->keys == KEYS_PROMPT ? reply.span.prompt : reply.span.past;
            assert(reply.span.source == leader.span.row && shared == leader.span.length);
            span_backward(&b, &reply);
            write_key_gradients(&b, &reply);
        }
        write_key_gradients(&b, &leader);
    }
    if (dbias)
        spread_bias_backward(dbias, a->spans.rows, a);
}
