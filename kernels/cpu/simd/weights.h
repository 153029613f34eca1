/* The packed layout. A weight [outputs, inputs] is stored as panels of LANES outputs,
 * [panel][input][lane], the last one padded with zeros. Its gradient and moments are too. */
#pragma once

#include <string.h>

#include "kernels/cpu/simd/vector.h"

static size_t packed_size(int rows, int cols)
{
    return size_product(ROUND_UP((size_t)rows, LANES), (size_t)cols);
}

/* A row's first element, in either layout; the next is element_stride floats on. */
INLINE float *row_start(Tensor x, int row)
{
    return x.packed ? row_of(x, row / LANES * LANES) + row % LANES : row_of(x, row);
}

INLINE size_t element_stride(Tensor x)
{
    return x.packed ? LANES : 1;
}

static void move_rows(Device *device, Tensor weight, int first, int count, float *host, bool import)
{
    size_t cols = (size_t)weight.cols;
    PARALLEL_FOR(device, (size_t)count * cols)
    for (int panel = first / LANES; panel < CEIL_DIV(first + count, LANES); panel++) {
        int row = MAX(first, panel * LANES), rows = MIN(first + count, (panel + 1) * LANES) - row;
        float *plain = host + (size_t)(row - first) * cols;
        if (import)
            transpose(row_start(weight, row), LANES, plain, cols, rows, weight.cols);
        else
            transpose(plain, cols, row_start(weight, row), LANES, weight.cols, rows);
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
        float *to = row_of(y, row);
        if (id < 0) {
            if (!accumulate)
                memset(to, 0, (size_t)y.cols * sizeof *to);
            continue;
        }
        const float *from = row_start(table, id);
        for (int i = 0; i < y.cols; i++)
            to[i] = accumulate ? to[i] + from[i * stride] : from[i * stride];
    }
}

/* Threads split the columns, so that repeated ids add up in row order. */
static void gather_backward(Device *device, Tensor dtable, Tensor dy, Tensor ids)
{
    const int width = 4 * LANES;
    size_t stride = element_stride(dtable);
    PARALLEL_FOR(device, dy.size * 4)
    for (int first = 0; first < dy.cols; first += width) {
        for (int row = 0; row < dy.rows; row++) {
            int id = ((int32_t *)ids.data)[row];
            if (id < 0)
                continue;
            float *to = row_start(dtable, id);
            for (int i = first; i < MIN(first + width, dy.cols); i++)
                to[i * stride] += row_of(dy, row)[i];
        }
    }
}
