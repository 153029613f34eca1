/* The packed layout. A weight [outputs, inputs] is stored as panels of LANES outputs,
 * [panel][input][lane], the last one padded with zeros. Its gradient and moments are too. */
#pragma once

#include "kernels/cpu/simd/cells.h"

static size_t packed_size(int rows, int cols)
{
    return size_product(ROUND_UP((size_t)rows, LANES), (size_t)cols);
}

/* Of a row's first element, in either layout; the next is element_stride on. */
INLINE size_t row_offset(Tensor x, int row)
{
    size_t lane = x.packed ? (size_t)row % LANES : 0;
    return ((size_t)row - lane) * (size_t)x.cols + lane;
}

INLINE Cells row_start(Tensor x, int row)
{
    return cells_after(cells_of(x), row_offset(x, row));
}

INLINE size_t element_stride(Tensor x)
{
    return x.packed ? LANES : 1;
}

static void move_rows(Device *device, Tensor weight, int first, int count, float *host, bool import)
{
    size_t cols = (size_t)weight.cols;
    int group = (int)element_stride(weight);
    PARALLEL_FOR(device, (size_t)count * cols)
    for (int part = first / group; part < CEIL_DIV(first + count, group); part++) {
        int row = MAX(first, part * group), rows = MIN(first + count, (part + 1) * group) - row;
        Cells plain = floats(host + (size_t)(row - first) * cols), stored = row_start(weight, row);
        if (!weight.packed)
            row_convert(import ? stored : plain, import ? plain : stored, weight.cols);
        else if (import)
            transpose_cells(stored, LANES, plain, cols, rows, weight.cols);
        else
            transpose_cells(plain, cols, stored, LANES, weight.cols, rows);
    }
}

static void import_rows(Device *device, Tensor weight, int first, int count, const float *host)
{
    move_rows(device, weight, first, count, (float *)host, true);
}

static void export_rows(Device *device, float *host, Tensor weight, int first, int count)
{
    move_rows(device, weight, first, count, host, false);
}

static void gather(Device *device, Tensor y, Tensor table, Tensor ids, bool accumulate)
{
    size_t stride = element_stride(table);
    PARALLEL_FOR(device, y.size * 4)
    for (int row = 0; row < y.rows; row++) {
        int id = ((int32_t *)ids.data)[row];
        Cells to = cells_at(y, row, 0);
        if (id < 0) {
            if (!accumulate)
                memset(to.data, 0, (size_t)y.cols * dtype_bytes(y.dtype));
            continue;
        }
        Cells from = row_start(table, id);
        for (size_t i = 0; i < (size_t)y.cols; i++) {
            float value = read_cell(from, i * stride);
            write_cell(to, i, accumulate ? read_cell(to, i) + value : value);
        }
    }
}

enum { STRIPE = 4 * LANES };

/* Adds some columns of dy's rows to those of `sums`, from its column `to` on, that the ids name. */
static void scatter_stripe(Tensor sums, int to, Tensor dy, int first, Tensor ids)
{
    size_t stride = element_stride(sums), count = (size_t)MIN(STRIPE, dy.cols - first);
    for (int row = 0; row < dy.rows; row++) {
        int id = ((int32_t *)ids.data)[row];
        if (id < 0)
            continue;
        float *sum = (float *)row_start(sums, id).data + to * stride;
        Cells term = cells_at(dy, row, first);
        for (size_t i = 0; i < count; i++)
            sum[i * stride] += read_cell(term, i);
    }
}

/* Threads split the columns, so that repeated ids add up in row order. BF16 is rounded once. */
static void gather_backward(Device *device, Tensor dtable, Tensor dy, Tensor ids)
{
    Tensor shape = tensor_shape(F32, dtable.dtype == F32 ? 0 : dtable.rows, STRIPE);
    float *workspace = host_workspace(device, (size_t)device->threads * shape.size);
    PARALLEL_FOR(device, dy.size * 4)
    for (int first = 0; first < dy.cols; first += STRIPE) {
        if (dtable.dtype == F32) {
            scatter_stripe(dtable, first, dy, first, ids);
            continue;
        }
        Tensor sums = tensor_place(shape, own_part(workspace, shape.size), 0);
        int count = MIN(STRIPE, dy.cols - first);
        for (int row = 0; row < sums.rows; row++)
            row_convert(cells_at(sums, row, 0), cells_at(dtable, row, first), count);
        scatter_stripe(sums, 0, dy, first, ids);
        for (int row = 0; row < sums.rows; row++)
            row_convert(cells_at(dtable, row, first), cells_at(sums, row, 0), count);
    }
}
