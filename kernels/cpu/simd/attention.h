/* Attention's forward pass. Training, prefill and decoding all run `attend` over blocks of LANES
 * keys aligned to absolute position; they differ only in where the blocks are. */
#pragma once

#include "kernels/cpu/simd/attention_bias.h"
#include "kernels/cpu/simd/attention_spans.h"
#include "kernels/cpu/simd/dropout.h"
#include "kernels/cpu/simd/tile.h"

/* Queries a task takes from a long span: enough to repay packing the keys. */
enum { QUERY_CHUNK = 64 * TILE_ROWS };

/* out[rows][n_keys] = left[rows][width] x the key-layout blocks. */
static void times_keys(float *out, size_t out_stride, const float *left, int rows,
                       const Blocks *blocks, int n_keys, const Queries *q)
{
    Heads heads = q->attention->heads;
    int run = blocks->pages ? LANES : n_keys - q->first_block;
    for (int first = q->first_block; first < n_keys; first += run)
        small_product(&(Tile){.rows = rows,
                              .cols = ROUND_UP(run, LANES),
                              .depth = heads.width,
                              .a = floats(left),
                              .a_row = padded_width(heads),
                              .a_step = 1,
                              .b = cells_after(blocks->keys, block_offset(blocks, first)),
                              .b_panel = blocks->block_stride,
                              .b_step = LANES,
                              .c = out + first,
                              .c_row = out_stride,
                              .c_panel = LANES});
}

/* out[rows][padded] = left[rows][n_keys] x the value-layout blocks. */
static void times_values(float *out, const float *left, size_t left_stride, int rows,
                         const Blocks *blocks, int n_keys, const Queries *q)
{
    Heads heads = q->attention->heads;
    for (int first = q->first_key, run; first < n_keys; first += run) {
        int lane = first % LANES;
        size_t start = block_offset(blocks, first) + (size_t)lane * padded_width(heads);
        run = blocks->pages ? LANES - lane : n_keys;
        small_product(&(Tile){.rows = rows,
                              .cols = (int)padded_width(heads),
                              .depth = MIN(run, n_keys - first),
                              .a = floats(left + first),
                              .a_row = left_stride,
                              .a_step = 1,
                              .b = cells_after(blocks->values, start),
                              .b_panel = LANES,
                              .b_step = padded_width(heads),
                              .c = out,
                              .c_row = padded_width(heads),
                              .c_panel = LANES,
                              .resume = first > q->first_key});
    }
}

/* scores = exp(scores * scale - shift) for the keys seen, and zero up to n_keys: exact zeros leave
 * a chain's bits alone, so a query's neighbours do not matter. Returns the sum. */
static float exponentiate(float *scores, int seen, int n_keys, float scale, float shift)
{
    Vec sum = splat(0);
    for (int i = 0; i < n_keys; i += LANES) {
        Vec weight = vexp(vfma(load(scores + i), splat(scale), splat(-shift)));
        weight = keep_some(weight, seen - i, 0);
        store(scores + i, weight);
        sum = vadd(sum, weight);
    }
    return lane_sum(sum);
}

/* Adds the bias, and hides what the first block holds before the window. Returns the scale that
 * the scores still lack. */
INLINE float adjust_scores(float *scores, const Queries *q, int query)
{
    const Attention *a = q->attention;
    if (q->bias)
        add_bias(scores, q->first_block, keys_seen(q, query), a->scale,
                 q->bias + query_head(q, query) * bias_floats(a), query_position(q, query), a);
    for (int i = q->first_block; i < q->first_key; i++)
        scores[i] = -INFINITY;
    return q->bias ? 1 : a->scale;
}

INLINE DropStream query_stream(const Queries *q, int query)
{
    const Dropout *d = &q->attention->dropout;
    return drop_stream(((uint64_t *)d->keys.data)[q->span.row + query / q->group], d->site,
                       (uint32_t)(d->first_col + query_head(q, query)));
}

static void drop_weights(float *weights, const Queries *q, int query)
{
    DropStream stream = query_stream(q, query);
    uint32_t threshold = drop_threshold(q->attention->dropout.rate);
    for (int i = q->first_block, seen = keys_seen(q, query); i < seen; i += LANES)
        store(weights + i, drop_lanes(load(weights + i), stream, (uint32_t)i, threshold));
}

/* A spare vector keeps the rows of a tile in different cache sets. */
INLINE size_t score_stride(const Attention *a)
{
    return (CEIL_DIV((size_t)a->longest, LANES) | 1) * LANES;
}

/* `scratch` has TILE_ROWS x (padded width + score stride) floats. */
static void attend(const Queries *q, int first, int end, const Blocks *blocks, Tensor y,
                   Tensor log_sum, Tensor qkv, float *scratch)
{
    const Attention *a = q->attention;
    int width = a->heads.width;
    size_t padded = padded_width(a->heads), stride = score_stride(a);
    float *vectors = scratch, *scores = scratch + TILE_ROWS * padded, sums[TILE_ROWS];
    float kept_scale = drop_scale(a->dropout.rate);
    for (; first < end; first += TILE_ROWS) {
        int rows = MIN(TILE_ROWS, end - first), n_keys = keys_seen(q, first + rows - 1);
        for (int r = 0; r < rows; r++)
            row_convert(floats(vectors + r * padded), query_part(q, first + r, qkv, width), width);
        times_keys(scores, stride, vectors, rows, blocks, n_keys, q);
        for (int r = 0; r < rows; r++) {
            int skipped = q->first_block, seen = keys_seen(q, first + r) - skipped;
            float *row = scores + r * stride, scale = adjust_scores(row, q, first + r);
            float max = row_max(row + skipped, seen) * scale;
            sums[r] = exponentiate(row + skipped, seen, n_keys - skipped, scale, max);
            if (a->dropout.rate > 0)
                drop_weights(row, q, first + r);
            if (log_sum.data)
                write_cell(query_part(q, first + r, log_sum, 1), 0,
                           max + (float)log((double)sums[r]));
        }
        times_values(vectors, scores, stride, rows, blocks, n_keys, q);
        for (int r = 0; r < rows; r++)
            row_scale(query_part(q, first + r, y, width), floats(vectors + r * padded),
                      kept_scale / sums[r], width);
    }
}

static Blocks cached_blocks(const Queries *q)
{
    const Attention *a = q->attention;
    size_t block = LANES * padded_width(a->heads);
    Cells keys = cells_at(a->cache, 0, 2 * block * (size_t)q->key_head);
    return (Blocks){keys, cells_after(keys, block), (size_t)a->cache.cols,
                    (int32_t *)a->pages.data + q->span.source};
}

/* Floats that the longest sequence's keys, or its values, take. */
INLINE size_t sequence_floats(const Attention *a)
{
    return score_stride(a) * padded_width(a->heads);
}

INLINE Blocks scratch_blocks(const Attention *a, float *scratch)
{
    return (Blocks){floats(scratch), floats(scratch + sequence_floats(a)),
                    LANES * padded_width(a->heads), NULL};
}

/* Without a cache: the positions before `end` that the span sees. */
static void store_window(const Blocks *blocks, const Queries *q, int end, Tensor qkv)
{
    Heads h = q->attention->heads;
    Span span = q->span;
    assert(q->first_key == 0 || q->first_key == span.past);
    if (q->first_key == 0)
        store_blocks(blocks, 0, qkv, span.source, MIN(span.past, end), q->key_col, q->value_col, h);
    if (has_own_keys(q))
        store_blocks(blocks, span.past, qkv, span.row, end - span.past, q->key_col, q->value_col,
                     h);
}

static void zero_queries(const Queries *q, int first, int end, Tensor x, int width)
{
    for (int query = first; query < end && x.data; query++)
        memset(query_part(q, query, x, width).data, 0, (size_t)width * dtype_bytes(x.dtype));
}

static void attention(Device *device, Tensor y, Tensor log_sum, Tensor qkv, const Attention *a)
{
    assert(!a->cache.data || a->dropout.rate == 0);
    Heads h = a->heads;
    int pairs = a->spans.rows * h.keys, most_rows = 0;
    for (int s = 0; s < a->spans.rows; s++)
        most_rows = MAX(most_rows, ((Span *)a->spans.data)[s].length);
    int chunks = CEIL_DIV(most_rows * (h.queries / h.keys), QUERY_CHUNK);

    if (a->cache.data) {
        PARALLEL_FOR(device, qkv.size * 4)
        for (int pair = 0; pair < pairs; pair++) {
            Queries q = queries_of(a, pair / h.keys, pair % h.keys, NULL);
            Blocks blocks = cached_blocks(&q);
            if (has_own_keys(&q))
                store_blocks(&blocks, q.span.past, qkv, q.span.row, q.span.length, q.key_col,
                             q.value_col, h);
        }
    }

    size_t tile_floats = TILE_ROWS * (padded_width(h) + score_stride(a));
    size_t floats_each = tile_floats + (a->cache.data ? 0 : 2 * sequence_floats(a));
    size_t all_threads = (size_t)device->threads * floats_each;
    float *workspace = host_workspace(device, all_threads + h.queries * bias_floats(a));
    const float *bias = spread_bias(workspace + all_threads, a);
    PARALLEL_TASKS(device, y.size * (size_t)a->longest)
    for (int task = 0; task < pairs * chunks; task++) {
        Queries q = queries_of(a, task % pairs / h.keys, task % h.keys, bias);
        int first = (chunks - 1 - task / pairs) * QUERY_CHUNK; /* The costliest first. */
        int end = MIN(first + QUERY_CHUNK, q.span.length * q.group);
        if (first >= end)
            continue;
        if (only_supplies(&q)) {
            zero_queries(&q, first, end, y, h.width);
            zero_queries(&q, first, end, log_sum, 1);
            continue;
        }
        float *scratch = own_part(workspace, floats_each);
        Blocks blocks =
            a->cache.data ? cached_blocks(&q) : scratch_blocks(a, scratch + tile_floats);
        if (!a->cache.data)
            store_window(&blocks, &q, keys_seen(&q, end - 1), qkv);
        attend(&q, first, end, &blocks, y, log_sum, qkv, scratch);
    }
}

static void rotate(Device *device, Tensor qkv, Tensor angles, Heads heads, bool inverse)
{
    int half = heads.width / 2;
    PARALLEL_FOR(device, qkv.size)
    for (int row = 0; row < qkv.rows; row++) {
        for (int i = 0; i < half; i += LANES) {
            int n = half - i;
            Vec cosine = load_some(row_of(angles, row) + i, n);
            Vec sine = vmul(load_some(row_of(angles, row) + half + i, n), splat(inverse ? -1 : 1));
            for (int head = 0; head < heads.queries + heads.keys; head++) {
                Cells x = cells_at(qkv, row, (size_t)head * heads.width + i);
                Vec first = read_cells(x, 0, n), second = read_cells(x, half, n);
                write_cells(x, 0, vsub(vmul(first, cosine), vmul(second, sine)), n);
                write_cells(x, half, vadd(vmul(second, cosine), vmul(first, sine)), n);
            }
        }
    }
}
