/* The loop nest of every large product. A block of the right operand stays in the second-level
 * cache while every row of the left one, unpacked, passes over it. */
#pragma once

#include "kernels/cpu/simd/tile.h"
#include "kernels/cpu/simd/weights.h"

enum {
    MAX_STEPS = 512, /* Part of the results: each block of the depth is summed apart. */
    BLOCK_COLS = 8 * LANES,
    BLOCK_FLOATS = MAX_STEPS * BLOCK_COLS,
    FEW_ROWS = 48, /* Up to here memory bounds the product, so weights are read in stored order. */
    ROUNDED_ROWS = 96 * TILE_ROWS, /* The most in a task whose sums wait to be rounded. */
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
    /* A BF16 output, in place of whole.c and whole.addend. It is rounded once. */
    Tensor rounded, rounded_addend;
} Product;

INLINE bool is_paired(const Product *p)
{
    return p->whole.a.half;
}

INLINE size_t floats_per_thread(const Product *p)
{
    return BLOCK_FLOATS + (p->rounded.data ? ROUNDED_ROWS * BLOCK_COLS : 0);
}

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

/* In a copied block, which is [tile][step][TILE_COLS]. */
INLINE size_t copy_offset(int col, int step)
{
    return ((size_t)col / TILE_COLS * MAX_STEPS + (size_t)step) * TILE_COLS +
           (size_t)col % TILE_COLS;
}

/* Up to LANES of the depth, by `width` columns. */
INLINE void copy_square(float *to, const Product *p, Cells from, int depth, int width)
{
    size_t stride = p->form == RIGHT_PACKED ? LANES : (size_t)p->right.cols;
    if (p->form == RIGHT_TRANSPOSED && is_paired(p)) {
        transpose(to, TILE_COLS, from.data, LANES / 2, width, LANES / 2);
    } else if (p->form == RIGHT_TRANSPOSED) {
        transpose_cells(floats(to), TILE_COLS, from, LANES, width, LANES);
    } else if (!from.half && depth == LANES && width == LANES) {
#pragma GCC unroll 16
        for (size_t i = 0; i < LANES; i++)
            store(to + i * TILE_COLS, load((float *)from.data + i * stride));
    } else if (is_paired(p)) {
        for (size_t i = 0; i < (size_t)depth; i += 2) {
            Vec second =
                i + 1 < (size_t)depth ? read_cells(from, (i + 1) * stride, width) : splat(0);
            store(to + i / 2 * TILE_COLS, pair_up(read_cells(from, i * stride, width), second));
        }
    } else {
        for (size_t i = 0; i < (size_t)depth; i++)
            store(to + i * TILE_COLS, read_cells(from, i * stride, width));
    }
}

static void copy_block(float *copy, const Product *p, Block b)
{
    for (int i = 0; i < b.depth.count; i += LANES) {
        for (int col = 0; col < b.cols.count; col += LANES) {
            size_t at = right_offset(p, b.cols.first + col, b.depth.first + i);
            copy_square(copy + copy_offset(col, is_paired(p) ? i / 2 : i), p,
                        cells_after(cells_of(p->right), at), MIN(LANES, b.depth.count - i),
                        p->form == RIGHT_PACKED ? LANES : MIN(LANES, b.cols.count - col));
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

/* The last of an odd depth, which a tile of pairs leaves out. */
static void add_unpaired(const Tile *t, bool streamed)
{
    size_t last = (size_t)t->depth - 1;
    for (int col = 0; col < t->cols; col += LANES) {
        size_t panel = (size_t)col / LANES;
        Vec weights = streamed
                          ? read_cells(t->b, panel * t->b_panel + last * LANES, LANES)
                          : first_of_pairs(read_cells(t->b, last / 2 * TILE_COLS + col, LANES));
        for (size_t row = 0; row < (size_t)t->rows; row++) {
            float *c = t->c + row * t->c_row + panel * t->c_panel;
            Vec input = splat(read_cell(t->a, row * t->a_row + last));
            store_some(c, vfma(input, weights, load_some(c, t->cols - col)), t->cols - col);
        }
    }
}

INLINE void run_tile(const Product *p, const Tile *t)
{
    if (is_paired(p))
        (is_streamed(p) ? streamed_pairs_tile : cached_pairs_tile)(t);
    else if (is_streamed(p))
        (t->b.half ? streamed_widened_tile : streamed_tile)(t);
    else
        cached_tile(t);
    if (is_paired(p) && t->depth % 2)
        add_unpaired(t, is_streamed(p));
}

static void round_sums(const Product *p, const float *sums, Range rows, Range cols)
{
    for (int row = rows.first; row < rows.first + rows.count; row++, sums += BLOCK_COLS) {
        Cells to = cells_at(p->rounded, row, cols.first);
        if (p->rounded_addend.data)
            row_sum(to, floats(sums), cells_at(p->rounded_addend, row, cols.first), cols.count);
        else
            row_convert(to, floats(sums), cols.count);
    }
}

/* Points the tile at the sums of a row, from the block's first column on. */
INLINE void place_sums(Tile *t, const Product *p, Block b, int row, float *scratch)
{
    const Tile *whole = &p->whole;
    size_t at = row * whole->c_row + b.cols.first / LANES * whole->c_panel;
    if (p->rounded.data) {
        bool must_last = b.depth.count < whole->depth;
        t->c = scratch + BLOCK_FLOATS + (must_last ? (size_t)(row - b.rows.first) * BLOCK_COLS : 0);
        t->c_row = BLOCK_COLS;
    } else {
        t->c = whole->c + at;
    }
    t->addend = b.depth.first > 0 ? t->c : whole->addend ? whole->addend + at : NULL;
}

static void multiply_block(const Product *p, Block b, Block next, float *scratch)
{
    const Tile *whole = &p->whole;
    float bias[BLOCK_COLS];
    if (p->bias.data)
        row_convert(floats(bias), cells_at(p->bias, 0, b.cols.first), b.cols.count);
    if (is_copied(p))
        copy_block(scratch, p, b);

    Lookahead source = source_of(p, next);
    int row_tiles = CEIL_DIV(b.rows.count, TILE_ROWS);
    int short_rows = b.rows.count / row_tiles, long_tiles = b.rows.count % row_tiles;
    size_t step_bytes = LANES * dtype_bytes(p->right.dtype) * (is_paired(p) ? 2 : 1);
    Tile t = *whole;
    t.depth = b.depth.count;
    t.b_panel = (size_t)whole->depth * LANES;
    t.ahead_step = CEIL_DIV(step_bytes, (size_t)row_tiles);
    t.lookahead = &source;
    for (int index = 0, row = b.rows.first; index < row_tiles; index++, row += t.rows) {
        t.rows = short_rows + (index < long_tiles);
        t.a = cells_after(whole->a, row * t.a_row + b.depth.first);
        /* Each row tile prefetches its share of the next block. */
        t.ahead = source.start + source.run_bytes * (size_t)index / (size_t)row_tiles;
        place_sums(&t, p, b, row, scratch);
        float *sums = t.c;
        const float *addend = t.addend;
        for (int col = 0; col < b.cols.count; col += t.cols) {
            size_t stored = right_offset(p, b.cols.first + col, b.depth.first);
            t.cols = MIN(tile_width(b.cols.count - col), b.cols.count - col);
            t.b = is_copied(p) ? floats(scratch + copy_offset(col, 0))
                               : cells_after(cells_of(p->right), stored);
            t.c = sums + col / LANES * t.c_panel;
            t.bias = p->bias.data && b.depth.first == 0 ? bias + col : NULL;
            t.addend = addend ? addend + col / LANES * t.c_panel : NULL;
            run_tile(p, &t);
        }
        if (p->rounded.data && b.depth.first + b.depth.count == whole->depth)
            round_sums(p, sums, (Range){row, t.rows}, b.cols);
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
    int depth_blocks = CEIL_DIV(whole->depth, MAX_STEPS * (is_paired(tasks->product) ? 2 : 1));
    int col = c.block.cols.first;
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

/* `workspace` has floats_per_thread for each. */
static void multiply(Device *device, const Product *p, float *workspace)
{
    const Tile *whole = &p->whole;
    size_t operations = (size_t)whole->rows * (size_t)whole->cols * (size_t)whole->depth / 8;
    if (!whole->rows)
        return;
    int threads = threads_for(device, operations);
    /* Spare tasks absorb a thread that falls behind; rows are split only if columns run short. */
    Tasks tasks = {p, is_streamed(p) ? TILE_COLS : BLOCK_COLS,
                   p->rounded.data ? CEIL_DIV(whole->rows, ROUNDED_ROWS) : 1};
    tasks.col_parts = MIN(CEIL_DIV(whole->cols, tasks.width), 64 * threads);
    while (tasks.col_parts < 4 * threads && tasks.col_parts * tasks.row_parts % threads != 0 &&
           whole->rows / (tasks.row_parts + 1) >= FEW_ROWS)
        tasks.row_parts++;
#pragma omp parallel num_threads(threads)
    for (Cursor now = next_block(&tasks, (Cursor){0}), next; now.block.cols.count; now = next) {
        next = next_block(&tasks, now); /* Taken early, to be prefetched. */
        multiply_block(p, now.block, next.block, own_part(workspace, floats_per_thread(p)));
    }
}
