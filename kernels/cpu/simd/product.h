/* The loop nest of every large product. A block of the right operand stays in the second-level
 * cache while every row of the left one, unpacked, passes over it. */
#pragma once

#include "kernels/cpu/simd/tile.h"
#include "kernels/cpu/simd/weights.h"

enum {
    MAX_DEPTH = 512, /* Part of the results: each depth block is summed apart. */
    BLOCK_COLS = 8 * LANES,
    BLOCK_FLOATS = MAX_DEPTH * BLOCK_COLS,
    FEW_ROWS = 48, /* Up to here memory bounds the product, so weights are read in stored order. */
};

typedef enum {
    RIGHT_PACKED,     /* right[col][i], already in panels. */
    RIGHT_TRANSPOSED, /* right[i][col] of a packed weight. */
    RIGHT_ROWS,       /* right[i][col] of a plain matrix. */
} RightOperand;

typedef struct {
    Tile whole; /* Without b and bias. */
    Tensor right;
    RightOperand form;
    Tensor bias;
} Product;

typedef struct {
    int first, count;
} Range;

/* Part `index` of `parts` nearly equal ones, cut at multiples of `unit`. */
INLINE Range split_range(int total, int unit, int parts, int index)
{
    int64_t units = CEIL_DIV(total, unit);
    int first = (int)(units * index / parts) * unit;
    int end = (int)(units * (index + 1) / parts) * unit;
    return (Range){first, MIN(end, total) - first};
}

typedef struct {
    Range rows, cols, depth;
} Block;

INLINE size_t right_offset(const Product *p, int col, int i)
{
    return p->form == RIGHT_PACKED ? row_offset(p->right, col) + (size_t)i * LANES
                                   : row_offset(p->right, i) + col * element_stride(p->right);
}

static Lookahead source_of(const Product *p, Block b)
{
    size_t bytes = dtype_bytes(p->right.dtype), row = (size_t)p->right.cols * bytes;
    size_t cols = (size_t)b.cols.count * bytes, depth = (size_t)b.depth.count * bytes;
    uintptr_t start =
        (uintptr_t)p->right.data + right_offset(p, b.cols.first, b.depth.first) * bytes;
    if (p->form == RIGHT_PACKED)
        return (Lookahead){start, 0, depth * LANES, row * LANES, CEIL_DIV(b.cols.count, LANES)};
    if (p->form == RIGHT_TRANSPOSED)
        return (Lookahead){start, 0, cols * LANES, row * LANES, CEIL_DIV(b.depth.count, LANES)};
    return (Lookahead){start, 0, cols, row, b.depth.count};
}

/* In a copied block, which is [tile][i][TILE_COLS]. */
INLINE size_t copy_offset(int col, int i)
{
    return ((size_t)col / TILE_COLS * MAX_DEPTH + (size_t)i) * TILE_COLS + (size_t)col % TILE_COLS;
}

static void copy_transposed(float *to, Tensor right, size_t at, int width)
{
    float widened[LANES * LANES];
    const float *from = widened;
    if (right.dtype == F32 && width == LANES)
        from = (const float *)right.data + at;
    for (int j = 0; j < LANES && from == widened; j++)
        store(widened + j * LANES,
              j < width ? load_weights(right, at + (size_t)j * LANES, LANES) : splat(0));
    transpose(to, TILE_COLS, from, LANES, LANES, LANES);
}

static void copy_block(float *copy, const Product *p, Block b)
{
    Tensor right = p->right;
    size_t step = p->form == RIGHT_PACKED ? LANES : (size_t)right.cols;
    for (int i = 0; i < b.depth.count; i += LANES) {
        for (int col = 0; col < b.cols.count; col += LANES) {
            float *to = copy + copy_offset(col, i);
            size_t at = right_offset(p, b.cols.first + col, b.depth.first + i);
            int width = p->form == RIGHT_PACKED ? LANES : MIN(LANES, b.cols.count - col);
            if (p->form == RIGHT_TRANSPOSED)
                copy_transposed(to, right, at, width);
            else
                for (size_t j = 0; j < (size_t)MIN(LANES, b.depth.count - i); j++)
                    store(to + j * TILE_COLS, load_weights(right, at + j * step, width));
        }
    }
}

INLINE bool is_streamed(const Product *p)
{
    return p->form == RIGHT_PACKED && p->whole.rows <= FEW_ROWS;
}

/* Panels of weights are what a tile of one panel reads. Wider tiles would find theirs in one set of
 * the first-level cache. */
INLINE bool is_copied(const Product *p)
{
    return !is_streamed(p) && (TILE_PANELS > 1 || p->form != RIGHT_PACKED || p->right.dtype != F32);
}

static void multiply_block(const Product *p, Block b, Block next, float *copy)
{
    const Tile *whole = &p->whole;
    float bias[BLOCK_COLS];
    for (int col = 0; col < b.cols.count && p->bias.data; col += LANES)
        store(bias + col, load_weights(p->bias, (size_t)b.cols.first + col, b.cols.count - col));
    const float *addend = b.depth.first > 0 ? whole->c : whole->addend;
    if (is_copied(p))
        copy_block(copy, p, b);

    Lookahead source = source_of(p, next);
    int row_tiles = CEIL_DIV(b.rows.count, TILE_ROWS);
    int short_rows = b.rows.count / row_tiles, long_tiles = b.rows.count % row_tiles;
    size_t bytes = dtype_bytes(p->right.dtype);
    Tile t = *whole;
    t.depth = b.depth.count;
    t.b_panel = (size_t)whole->depth * LANES;
    t.ahead_step = CEIL_DIV(LANES * bytes, (size_t)row_tiles);
    t.lookahead = &source;
    for (int index = 0, row = b.rows.first; index < row_tiles; index++, row += t.rows) {
        t.rows = short_rows + (index < long_tiles);
        t.a = whole->a + row * t.a_row + b.depth.first;
        for (int col = 0; col < b.cols.count; col += t.cols) {
            size_t at = row * t.c_row + (b.cols.first + col) / LANES * t.c_panel;
            size_t stored = right_offset(p, b.cols.first + col, b.depth.first) * bytes;
            t.cols = MIN(tile_width(b.cols.count - col), b.cols.count - col);
            t.b = is_copied(p) ? copy + copy_offset(col, 0)
                               : (void *)((char *)p->right.data + stored);
            t.c = whole->c + at;
            t.bias = p->bias.data && b.depth.first == 0 ? bias + col : NULL;
            t.addend = addend ? addend + at : NULL;
            if (is_streamed(p)) {
                /* Each row tile prefetches its share of the next block. */
                t.ahead = source.start + source.run_bytes * (size_t)index / (size_t)row_tiles;
                (p->right.dtype == F32 ? streamed_tile : streamed_bf16_tile)(&t);
            } else {
                cached_tile(&t);
            }
        }
    }
}

/* A product's tasks, each some rows and columns over the whole depth. */
typedef struct {
    const Product *product;
    int width; /* Of a block. */
    int row_parts, col_parts;
    atomic_int taken; /* Besides each thread's first. */
} Tasks;

/* Where a thread is in its task. */
typedef struct {
    Block block; /* It has no columns once all tasks are taken. */
    int end_col, depth_index;
} Cursor;

static Cursor next_block(Tasks *tasks, Cursor c)
{
    const Tile *whole = &tasks->product->whole;
    int depth_blocks = CEIL_DIV(whole->depth, MAX_DEPTH), col = c.block.cols.first;
    if (!c.block.cols.count || ++c.depth_index == depth_blocks) {
        c.depth_index = 0;
        col += c.block.cols.count;
    }
    if (col == c.end_col) {
        int task =
            col ? omp_get_num_threads() + atomic_fetch_add(&tasks->taken, 1) : omp_get_thread_num();
        if (task >= tasks->row_parts * tasks->col_parts)
            return (Cursor){0};
        Range cols =
            split_range(whole->cols, tasks->width, tasks->col_parts, task / tasks->row_parts);
        c.block.rows =
            split_range(whole->rows, TILE_ROWS, tasks->row_parts, task % tasks->row_parts);
        col = cols.first;
        c.end_col = cols.first + cols.count;
    }
    c.block.cols = (Range){col, MIN(tasks->width, c.end_col - col)};
    c.block.depth = split_range(whole->depth, LANES, depth_blocks, c.depth_index);
    return c;
}

/* `workspace` has BLOCK_FLOATS for each thread. */
static void multiply(Device *device, const Product *p, float *workspace)
{
    const Tile *whole = &p->whole;
    size_t operations = (size_t)whole->rows * (size_t)whole->cols * (size_t)whole->depth / 8;
    if (!whole->rows)
        return;
    int threads = threads_for(device, operations);
    /* Spare tasks absorb a thread that falls behind; rows are split only if columns run short. */
    Tasks tasks = {p, is_streamed(p) ? TILE_COLS : BLOCK_COLS, 1};
    tasks.col_parts = MIN(CEIL_DIV(whole->cols, tasks.width), 64 * threads);
    while (tasks.col_parts < 4 * threads && tasks.col_parts * tasks.row_parts % threads != 0 &&
           whole->rows / (tasks.row_parts + 1) >= FEW_ROWS)
        tasks.row_parts++;
#pragma omp parallel num_threads(threads)
    for (Cursor now = next_block(&tasks, (Cursor){0}), next; now.block.cols.count; now = next) {
        next = next_block(&tasks, now); /* Taken early, to be prefetched. */
        multiply_block(p, now.block, next.block, own_part(workspace, BLOCK_FLOATS));
    }
}
