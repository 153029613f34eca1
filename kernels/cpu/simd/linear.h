/* Linear layers: three products from one loop nest. A block of the right operand stays in the
 * second-level cache while every row of the left one, unpacked, passes over it. */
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
    Tile whole; /* Without b. */
    Tensor right;
    RightOperand form;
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

/* Copies a block of the right operand to [panel][i][lane]. */
static void pack_block(float *block, const Product *p, Range cols, Range depth)
{
    for (int i = 0; i < depth.count; i += LANES) {
        for (int col = 0; col < cols.count; col += LANES) {
            float *to = block + (size_t)col * MAX_DEPTH + (size_t)i * LANES;
            const float *from = row_start(p->right, depth.first + i) +
                                (cols.first + col) * element_stride(p->right);
            int width = MIN(LANES, cols.count - col);
            if (p->form == RIGHT_TRANSPOSED) {
                if (width < LANES)
                    memset(to, 0, sizeof(float[LANES][LANES]));
                transpose(to, LANES, from, LANES, width, LANES);
                continue;
            }
            for (size_t j = 0; j < (size_t)MIN(LANES, depth.count - i); j++)
                store(to + j * LANES, load_some(from + j * p->right.cols, width));
        }
    }
}

/* `block` describes one cached block against all rows; its `ahead` is the next block's start. */
static void multiply_block(const Tile *block)
{
    Tile t = *block;
    int row_tiles = CEIL_DIV(block->rows, TILE_ROWS);
    int short_rows = block->rows / row_tiles, long_tiles = block->rows % row_tiles;
    size_t panel_bytes = (size_t)t.depth * LANES * sizeof(float);
    t.ahead_step = CEIL_DIV(LANES * sizeof(float), (size_t)row_tiles);
    for (int index = 0, row = 0; index < row_tiles; index++, row += t.rows) {
        t.rows = short_rows + (index < long_tiles);
        t.a = block->a + row * t.a_row;
        /* Each row tile prefetches its share of the next block. */
        uintptr_t share = block->ahead + panel_bytes * (size_t)index / (size_t)row_tiles;
        for (int col = 0; col < block->cols; col += t.cols) {
            size_t panel = (size_t)col / LANES, at = row * t.c_row + panel * t.c_panel;
            t.cols = MIN(tile_width(block->cols - col), block->cols - col);
            t.b = block->b + panel * t.b_panel;
            t.c = block->c + at;
            t.bias = block->bias ? block->bias + col : NULL;
            t.addend = block->addend ? block->addend + at : NULL;
            t.ahead = share + panel * t.b_panel * sizeof(float);
            dense_tile(&t);
        }
    }
}

static void multiply_part(const Product *p, Range rows, Range cols, float *packed)
{
    const Tile *whole = &p->whole;
    int depth_blocks = CEIL_DIV(whole->depth, MAX_DEPTH);
    int width = p->form == RIGHT_PACKED && whole->rows <= FEW_ROWS ? TILE_COLS : BLOCK_COLS;
    for (int col = cols.first; col < cols.first + cols.count; col += width) {
        size_t at = rows.first * whole->c_row + col / LANES * whole->c_panel;
        for (int d = 0; d < depth_blocks; d++) {
            Range depth = split_range(whole->depth, LANES, depth_blocks, d);
            Tile block = *whole;
            block.rows = rows.count;
            block.cols = MIN(width, cols.first + cols.count - col);
            block.depth = depth.count;
            block.a += rows.first * whole->a_row + depth.first;
            block.c += at;
            block.bias = d == 0 && whole->bias ? whole->bias + col : NULL;
            block.addend = d > 0 ? block.c : whole->addend ? whole->addend + at : NULL;
            if (p->form == RIGHT_PACKED) {
                block.b = row_start(p->right, col) + (size_t)depth.first * LANES;
                block.b_panel = (size_t)whole->depth * LANES;
                size_t skipped = d + 1 < depth_blocks ? 0 : (width / LANES - 1) * block.b_panel;
                block.ahead =
                    (uintptr_t)block.b + ((size_t)depth.count * LANES + skipped) * sizeof(float);
            } else {
                pack_block(packed, p, (Range){col, block.cols}, depth);
                block.b = packed;
                block.b_panel = (size_t)MAX_DEPTH * LANES;
                block.ahead = (uintptr_t)packed;
            }
            multiply_block(&block);
        }
    }
}

/* `workspace` has BLOCK_FLOATS for each thread, unless the right operand is packed. */
static void multiply(Device *device, const Product *p, float *workspace)
{
    const Tile *whole = &p->whole;
    size_t operations = (size_t)whole->rows * (size_t)whole->cols * (size_t)whole->depth / 8;
    int threads = threads_for(device, operations);
    bool few_rows = whole->rows <= FEW_ROWS;
    /* Spare tasks absorb a thread that falls behind; rows are split only if columns run short. */
    int unit = few_rows ? TILE_COLS : BLOCK_COLS, units = CEIL_DIV(whole->cols, unit);
    int wanted = threads == 1 ? 1 : threads * (few_rows ? 1 + units / (64 * threads) : 16);
    int col_parts = MIN(units, wanted), row_parts = 1;
    while (col_parts < 4 * threads && col_parts * row_parts % threads != 0 &&
           whole->rows / (row_parts + 1) >= FEW_ROWS)
        row_parts++;
    PARALLEL_TASKS(device, operations)
    for (int task = 0; task < col_parts * row_parts; task++)
        multiply_part(p, split_range(whole->rows, TILE_ROWS, row_parts, task % row_parts),
                      split_range(whole->cols, unit, col_parts, task / row_parts),
                      workspace ? own_part(workspace, BLOCK_FLOATS) : NULL);
}

/* The rows of `left` times some right operand, into the plain matrix `out`. */
INLINE Tile rows_into(Tensor out, Tensor left, const float *addend)
{
    return (Tile){.rows = out.rows,
                  .cols = out.cols,
                  .depth = left.cols,
                  .a = left.data,
                  .a_row = (size_t)left.cols,
                  .c = out.data,
                  .c_row = (size_t)out.cols,
                  .c_panel = LANES,
                  .addend = addend};
}

static void linear(Device *device, Tensor y, Tensor x, Tensor w, Tensor bias, Tensor residual)
{
    if (!y.rows)
        return;
    Product product = {rows_into(y, x, residual.data), w, RIGHT_PACKED};
    product.whole.bias = bias.data;
    multiply(device, &product, NULL);
}

/* dw' = x' dy, whose panels are dw's. */
static void weight_gradient(Device *device, Gradient dw, Tensor dy, Tensor x)
{
    /* An odd number of cache lines a row keeps a tile's rows in different cache sets. */
    size_t stride = (CEIL_DIV((size_t)x.rows, LANES) | 1) * LANES;
    size_t blocks = (size_t)device->threads * BLOCK_FLOATS;
    float *workspace = host_workspace(device, blocks + stride * (size_t)x.cols);
    float *transposed = workspace + blocks;
    PARALLEL_FOR(device, x.size)
    for (int row = 0; row < x.rows; row += LANES)
        transpose(transposed + row, stride, row_of(x, row), (size_t)x.cols,
                  MIN(LANES, x.rows - row), x.cols);
    Tile whole = {.rows = x.cols,
                  .cols = dy.cols,
                  .depth = x.rows,
                  .a = transposed,
                  .a_row = stride,
                  .c = dw.tensor.data,
                  .c_row = LANES,
                  .c_panel = (size_t)x.cols * LANES,
                  .addend = dw.accumulate ? dw.tensor.data : NULL};
    multiply(device, &(Product){whole, dy, RIGHT_ROWS}, workspace);
}

/* The sum of x's rows, in order. */
static void sum_rows(Device *device, Gradient total, Tensor x)
{
    const int width = 8 * LANES;
    if (!total.tensor.data)
        return;
    if (!total.accumulate)
        host_zero(device, total.tensor);
    PARALLEL_FOR(device, x.size)
    for (int col = 0; col < x.cols; col += width)
        for (int row = 0; row < x.rows; row++)
            row_add(row_of(total.tensor, 0) + col, row_of(x, row) + col, MIN(width, x.cols - col));
}

static void linear_backward(Device *device, Gradient dx, Gradient dw, Gradient dbias, Tensor dy,
                            Tensor x, Tensor w)
{
    if (dx.tensor.data) {
        Tile whole = rows_into(dx.tensor, dy, dx.accumulate ? dx.tensor.data : NULL);
        multiply(device, &(Product){whole, w, RIGHT_TRANSPOSED},
                 host_workspace(device, (size_t)device->threads * BLOCK_FLOATS));
    }
    if (dw.tensor.data)
        weight_gradient(device, dw, dy, x);
    sum_rows(device, dbias, dy);
}
