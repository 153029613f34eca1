/* Where a span's queries and keys lie, and which keys each query sees. */
#pragma once

#include "kernels/cpu/simd/cells.h"

_Static_assert((int)PAGE_TOKENS == (int)LANES, "a cache page is one block of keys");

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
    int first_key, first_block; /* The first position seen, and that of its block. */
    const float *bias;          /* From spread_bias. */
} Queries;

INLINE Queries queries_of(const Attention *a, int index, int key_head, const float *bias)
{
    Heads h = a->heads;
    Span span = ((Span *)a->spans.data)[index];
    int first_key = a->keys == KEYS_REPLY ? span.prompt : 0;
    return (Queries){.attention = a,
                     .span = span,
                     .first_key = first_key,
                     .first_block = first_key / LANES * LANES,
                     .bias = bias,
                     .key_head = key_head,
                     .group = h.queries / h.keys,
                     .key_col = (h.queries + key_head) * h.width,
                     .value_col = (h.queries + h.keys + key_head) * h.width};
}

INLINE int query_head(const Queries *q, int query)
{
    return q->key_head * q->group + query % q->group;
}

INLINE int query_position(const Queries *q, int query)
{
    return q->span.past + query / q->group;
}

/* The query's `width` elements in a tensor that has that many for each query head. */
INLINE Cells query_part(const Queries *q, int query, Tensor x, int width)
{
    return cells_at(x, q->span.row + query / q->group, (size_t)query_head(q, query) * width);
}

INLINE bool only_supplies(const Queries *q)
{
    return q->attention->keys == KEYS_PROMPT && q->span.past == 0;
}

INLINE bool has_own_keys(const Queries *q)
{
    return q->attention->keys != KEYS_PROMPT || q->span.past == 0;
}

/* The position after the last that the query sees. */
INLINE int keys_seen(const Queries *q, int query)
{
    if (q->attention->keys == KEYS_PROMPT)
        return q->span.prompt;
    return q->span.past + (q->attention->causal ? query / q->group + 1 : q->span.length);
}
