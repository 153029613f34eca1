/* The packed layout. A weight [outputs, inputs] is stored as panels of LANES outputs,
 * [panel][input][lane], the last one padded with zeros. Its gradient and moments are too. */
#pragma once

#include <string.h>

#include "kernels/cpu/simd/vector.h"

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

INLINE float *row_start(Tensor x, int row)
{
    return (float *)x.data + row_offset(x, row);
}

INLINE size_t element_stride(Tensor x)
{
    return x.packed ? LANES : 1;
}

INLINE float weight_at(Tensor w, size_t at)
{
    return w.dtype == BF16 ? from_bf16(((const uint16_t *)w.data)[at])
                           : ((const float *)w.data)[at];
}

INLINE Vec load_weights(Tensor w, size_t at, int remaining)
{
    if (w.dtype == F32)
        return load_some((const float *)w.data + at, remaining);
    const uint16_t *from = (const uint16_t *)w.data + at;
    if (remaining >= LANES)
        return load_bf16(from);
    uint16_t padded[LANES] = {0};
    return load_bf16(memcpy(padded, from, (size_t)remaining * sizeof *from));
}

/* Some rows of one panel. What is imported was BF16 to begin with. */
static void move_bf16_rows(Tensor weight, int first, int rows, float *plain, bool import)
{
    uint16_t *stored = (uint16_t *)weight.data + row_offset(weight, first);
    for (int col = 0; col < weight.cols; col++, stored += element_stride(weight)) {
        for (int row = 0; row < rows; row++) {
            float *value = plain + (size_t)row * (size_t)weight.cols + col;
            uint32_t bits;
            if (import) {
                memcpy(&bits, value, sizeof bits);
                stored[row] = (uint16_t)(bits >> 16);
            } else {
                *value = from_bf16(stored[row]);
            }
        }
    }
}

static void move_rows(Device *device, Tensor weight, int first, int count, float *host, bool import)
{
    size_t cols = (size_t)weight.cols;
    PARALLEL_FOR(device, (size_t)count * cols)
    for (int panel = first / LANES; panel < CEIL_DIV(first + count, LANES); panel++) {
        int row = MAX(first, panel * LANES), rows = MIN(first + count, (panel + 1) * LANES) - row;
        float *plain = host + (size_t)(row - first) * cols;
        if (weight.dtype == BF16)
            move_bf16_rows(weight, row, rows, plain, import);
        else if (import)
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
        size_t at = row_offset(table, id);
        for (int i = 0; i < y.cols; i++, at += stride)
            to[i] = accumulate ? to[i] + weight_at(table, at) : weight_at(table, at);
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
