/* Linear layers, forward and backward. */
#pragma once

#include "kernels/cpu/simd/product.h"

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
    multiply(device, &(Product){rows_into(y, x, residual.data), w, RIGHT_PACKED, bias},
             host_workspace(device, (size_t)device->threads * BLOCK_FLOATS));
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
