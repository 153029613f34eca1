/* Linear layers, forward and backward. */
#pragma once

#include "kernels/cpu/simd/product.h"

/* out = the rows of `left` times the right operand, + addend. */
static void multiply_rows(Device *device, Tensor out, Tensor left, Tensor addend, Product p)
{
    p.whole = (Tile){.rows = out.rows,
                     .cols = out.cols,
                     .depth = left.cols,
                     .a = cells_of(left),
                     .a_row = (size_t)left.cols,
                     .c_row = (size_t)out.cols,
                     .c_panel = LANES};
    assert(!addend.data || addend.dtype == out.dtype);
    if (out.dtype == F32) {
        p.whole.c = out.data;
        p.whole.addend = addend.data;
    } else {
        p.rounded = out;
        p.rounded_addend = addend;
    }
    multiply(device, &p, host_workspace(device, (size_t)device->threads * floats_per_thread(&p)));
}

static void linear(Device *device, Tensor y, Tensor x, Tensor w, Tensor bias, Tensor residual)
{
    multiply_rows(device, y, x, residual, (Product){.right = w, RIGHT_PACKED, bias});
}

/* to[col][i] = word i of the column, from row `first` on: up to LANES rows, or pairs of rows. */
static void transpose_rows(float *to, size_t stride, Tensor x, int first)
{
    if (x.dtype == F32) {
        transpose(to, stride, row_of(x, first), (size_t)x.cols, MIN(LANES, x.rows - first), x.cols);
        return;
    }
    float pairs[LANES * LANES];
    int count = MIN(LANES, CEIL_DIV(x.rows - first, 2));
    for (int col = 0; col < x.cols; col += LANES) {
        for (int i = 0, row = first; i < count; i++, row += 2) {
            Cells from = cells_at(x, row, col);
            Vec second = row + 1 < x.rows ? read_cells(from, x.cols, x.cols - col) : splat(0);
            store(pairs + (size_t)i * LANES, pair_up(read_cells(from, 0, x.cols - col), second));
        }
        transpose(to + col * stride, stride, pairs, LANES, count, MIN(LANES, x.cols - col));
    }
}

/* dw' = x' dy, whose panels are dw's. */
static void weight_gradient(Device *device, Gradient dw, Tensor dy, Tensor x)
{
    /* An odd number of cache lines a row keeps a tile's rows in different cache sets. */
    int per_word = x.dtype == F32 ? 1 : 2, per_line = per_word * LANES;
    size_t stride = (size_t)(CEIL_DIV(x.rows, per_line) | 1) * LANES;
    size_t blocks = (size_t)device->threads * BLOCK_FLOATS;
    float *workspace = host_workspace(device, blocks + stride * (size_t)x.cols);
    float *transposed = workspace + blocks;
    PARALLEL_FOR(device, x.size)
    for (int row = 0; row < x.rows; row += per_line)
        transpose_rows(transposed + row / per_word, stride, x, row);
    Tile whole = {.rows = x.cols,
                  .cols = dy.cols,
                  .depth = x.rows,
                  .a = {transposed, x.dtype == BF16},
                  .a_row = stride * per_word,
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
    for (int col = 0; col < x.cols; col += width) {
        Cells sum = cells_at(total.tensor, 0, col);
        for (int row = 0; row < x.rows; row++)
            row_sum(sum, sum, cells_at(x, row, col), MIN(width, x.cols - col));
    }
}

static void linear_backward(Device *device, Gradient dx, Gradient dw, Gradient dbias, Tensor dy,
                            Tensor x, Tensor w)
{
    if (dx.tensor.data)
        multiply_rows(device, dx.tensor, dy, dx.accumulate ? dx.tensor : (Tensor){0},
                      (Product){.right = w, RIGHT_TRANSPOSED});
    if (dw.tensor.data)
        weight_gradient(device, dw, dy, x);
    sum_rows(device, dbias, dy);
}
