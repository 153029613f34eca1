/* Attention's forward pass. Training, prefill and decoding all run `attend` over blocks of LANES
 * keys aligned to absolute position; they differ only in where the blocks are. */
#pragma once

#include "kernels/cpu/simd/tile.h"

_Static_assert((int)PAGE_TOKENS == (int)LANES, "a cache page is one block of keys");

/* Queries a task takes from a long span: enough to repay packing the keys. */
enum { QUERY_CHUNK = 64 * TILE_ROWS };

INLINE size_t padded_width(Heads heads)
{
    return ROUND_UP((size_t)heads.width, LANES);
}

/* For each key head, a block of keys and a block of values. */
static int page_size(Heads heads)
{
    return heads.keys * 2 * LANES * (int)padded_width(heads);
}

/* One key head of one sequence. A block of keys is [width][LANES], of values [LANES][padded]. */
typedef struct {
    Cells keys, values;
    size_t block_stride;
    const int32_t *pages; /* NULL if the blocks are consecutive. */
} Blocks;

INLINE size_t block_offset(const Blocks *blocks, int position)
{
    int block = position / LANES;
    return (size_t)(blocks->pages ? blocks->pages[block] : block) * blocks->block_stride;
}

/* Stores `count` rows of qkv, from `row` on, at `position` on. Swapping the two columns gives the
 * opposite layouts, which the backward needs as well. */
static void store_blocks(const Blocks *blocks, int position, Tensor qkv, int row, int count,
                         int key_col, int value_col, Heads heads)
{
    size_t padded = padded_width(heads);
    for (int done = 0, run; done < count; done += run) {
        int lane = (position + done) % LANES;
        size_t block = block_offset(blocks, position + done);
        run = MIN(count - done, LANES - lane);
        transpose_cells(cells_after(blocks->keys, block + lane), LANES,
                        cells_at(qkv, row + done, key_col), (size_t)qkv.cols, run, heads.width);
        for (int j = 0; j < run; j++) {
            Cells value = cells_at(qkv, row + done + j, value_col);
            Cells to = cells_after(blocks->values, block + (size_t)(lane + j) * padded);
            for (int i = 0; i < heads.width; i += LANES)
                write_cells(to, i, read_cells(value, i, heads.width - i), LANES);
        }
    }
}

/* The queries of a span that share a key head, numbered position by position. */
typedef struct {
    const Attention *attention;
    Span span;
    int key_head, group; /* group: query heads for each key head. */
    int key_col, value_col;
} Queries;

INLINE Queries queries_of(const Attention *a, int span, int key_head)
{
    Heads h = a->heads;
    return (Queries){.attention = a,
                     .span = ((Span *)a->spans.data)[span],
                     .key_head = key_head,
                     .group = h.queries / h.keys,
                     .key_col = (h.queries + key_head) * h.width,
                     .value_col = (h.queries + h.keys + key_head) * h.width};
}

/* The query's `width` elements in a tensor that has that many for each query head. */
INLINE Cells query_part(const Queries *q, int query, Tensor x, int width)
{
    size_t head = (size_t)q->key_head * q->group + query % q->group;
    return cells_at(x, q->span.row + query / q->group, head * width);
}

INLINE int keys_seen(const Queries *q, int query)
{
    return q->span.past + (q->attention->causal ? query / q->group + 1 : q->span.length);
}

/* out[rows][n_keys] = left[rows][width] x the key-layout blocks. */
static void times_keys(float *out, size_t out_stride, const float *left, int rows,
                       const Blocks *blocks, int n_keys, Heads heads)
{
    int run = blocks->pages ? LANES : n_keys;
    for (int first = 0; first < n_keys; first += run)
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
                         const Blocks *blocks, int n_keys, Heads heads)
{
    int run = blocks->pages ? LANES : n_keys;
    for (int first = 0; first < n_keys; first += run)
        small_product(&(Tile){.rows = rows,
                              .cols = (int)padded_width(heads),
                              .depth = MIN(run, n_keys - first),
                              .a = floats(left + first),
                              .a_row = left_stride,
                              .a_step = 1,
                              .b = cells_after(blocks->values, block_offset(blocks, first)),
                              .b_panel = LANES,
                              .b_step = padded_width(heads),
                              .c = out,
                              .c_row = padded_width(heads),
                              .c_panel = LANES,
                              .resume = first > 0});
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
    for (; first < end; first += TILE_ROWS) {
        int rows = MIN(TILE_ROWS, end - first), n_keys = keys_seen(q, first + rows - 1);
        for (int r = 0; r < rows; r++)
            row_convert(floats(vectors + r * padded), query_part(q, first + r, qkv, width), width);
        times_keys(scores, stride, vectors, rows, blocks, n_keys, a->heads);
        for (int r = 0; r < rows; r++) {
            int seen = keys_seen(q, first + r);
            float max = row_max(scores + r * stride, seen) * a->scale;
            sums[r] = exponentiate(scores + r * stride, seen, n_keys, a->scale, max);
            if (log_sum.data)
                write_cell(query_part(q, first + r, log_sum, 1), 0,
                           max + (float)log((double)sums[r]));
        }
        times_values(vectors, scores, stride, rows, blocks, n_keys, a->heads);
        for (int r = 0; r < rows; r++)
            row_scale(query_part(q, first + r, y, width), floats(vectors + r * padded), 1 / sums[r],
                      width);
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

static void attention(Device *device, Tensor y, Tensor log_sum, Tensor qkv, const Attention *a)
{
    Heads h = a->heads;
    int pairs = a->spans.rows * h.keys, most_rows = 0;
    for (int s = 0; s < a->spans.rows; s++)
        most_rows = MAX(most_rows, ((Span *)a->spans.data)[s].length);
    int chunks = CEIL_DIV(most_rows * (h.queries / h.keys), QUERY_CHUNK);

    if (a->cache.data) {
        PARALLEL_FOR(device, qkv.size * 4)
        for (int pair = 0; pair < pairs; pair++) {
            Queries q = queries_of(a, pair / h.keys, pair % h.keys);
            Blocks blocks = cached_blocks(&q);
            store_blocks(&blocks, q.span.past, qkv, q.span.row, q.span.length, q.key_col,
                         q.value_col, h);
        }
    }

    size_t tile_floats = TILE_ROWS * (padded_width(h) + score_stride(a));
    size_t floats_each = tile_floats + (a->cache.data ? 0 : 2 * sequence_floats(a));
    float *workspace = host_workspace(device, (size_t)device->threads * floats_each);
    PARALLEL_TASKS(device, y.size * (size_t)a->longest)
    for (int task = 0; task < pairs * chunks; task++) {
        Queries q = queries_of(a, task % pairs / h.keys, task % h.keys);
        int first = (chunks - 1 - task / pairs) * QUERY_CHUNK; /* The costliest first. */
        int end = MIN(first + QUERY_CHUNK, q.span.length * q.group);
        if (first >= end)
            continue;
        float *scratch = own_part(workspace, floats_each);
        Blocks blocks =
            a->cache.data ? cached_blocks(&q) : scratch_blocks(a, scratch + tile_floats);
        if (!a->cache.data) {
            store_blocks(&blocks, 0, qkv, q.span.source, q.span.past, q.key_col, q.value_col, h);
            store_blocks(&blocks, q.span.past, qkv, q.span.row,
                         keys_seen(&q, end - 1) - q.span.past, q.key_col, q.value_col, h);
        }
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
