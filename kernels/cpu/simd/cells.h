/* Elements that are stored as F32 or as BF16. Arithmetic is F32 either way. */
#pragma once

#include "kernels/cpu/simd/vector.h"

typedef struct {
    void *data;
    bool half;
} Cells;

INLINE Cells floats(const float *data)
{
    return (Cells){(void *)data, false};
}

INLINE Cells cells_after(Cells c, size_t count)
{
    return (Cells){(char *)c.data + count * (c.half ? 2 : 4), c.half};
}

INLINE Cells cells_of(Tensor x)
{
    return (Cells){x.data, x.dtype == BF16};
}

INLINE Cells cells_at(Tensor x, int row, size_t col)
{
    return cells_after(cells_of(x), (size_t)row * (size_t)x.cols + col);
}

INLINE float read_cell(Cells c, size_t at)
{
    return c.half ? from_bf16(((uint16_t *)c.data)[at]) : ((float *)c.data)[at];
}

INLINE void write_cell(Cells c, size_t at, float value)
{
    if (c.half)
        ((uint16_t *)c.data)[at] = to_bf16(value);
    else
        ((float *)c.data)[at] = value;
}

typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));

typedef union {
    Vec vec;
    Words words;
} Bits;

/* These two take how many elements remain, which may be more than a vector. */
INLINE Vec read_cells(Cells c, size_t at, int remaining)
{
    if (!c.half)
        return load_some((float *)c.data + at, remaining);
    const uint16_t *from = (uint16_t *)c.data + at;
    if (remaining >= LANES)
        return load_bf16(from);
    uint16_t padded[LANES] = {0};
    return load_bf16(memcpy(padded, from, (size_t)remaining * sizeof *from));
}

INLINE void write_cells(Cells c, size_t at, Vec a, int remaining)
{
    if (!c.half) {
        store_some((float *)c.data + at, a, remaining);
        return;
    }
    Words words = (Bits){a}.words;
    Halves halves = __builtin_convertvector(ROUND_BITS_TO_BF16(words), Halves);
    if (remaining >= LANES)
        memcpy((uint16_t *)c.data + at, &halves, sizeof halves);
    else
        memcpy((uint16_t *)c.data + at, (Halves[]){halves}, (size_t)remaining * sizeof(uint16_t));
}

static void row_scale(Cells to, Cells from, float scale, int n)
{
    for (int i = 0; i < n; i += LANES)
        write_cells(to, i, vmul(read_cells(from, i, n - i), splat(scale)), n - i);
}

static void row_sum(Cells to, Cells a, Cells b, int n)
{
    for (int i = 0; i < n; i += LANES)
        write_cells(to, i, vadd(read_cells(a, i, n - i), read_cells(b, i, n - i)), n - i);
}

static float row_dot(Cells a, Cells b, int n)
{
    Vec sum = splat(0);
    for (int i = 0; i < n; i += LANES)
        sum = vfma(read_cells(a, i, n - i), read_cells(b, i, n - i), sum);
    return lane_sum(sum);
}

/* Unlike a scaling by 1, this keeps subnormals. */
static void row_convert(Cells to, Cells from, int n)
{
    for (int i = 0; i < n; i += LANES)
        write_cells(to, i, read_cells(from, i, n - i), n - i);
}

/* to[j][i] = from[i][j]. */
static void transpose_cells(Cells to, size_t to_stride, Cells from, size_t from_stride, int rows,
                            int cols)
{
    if (!to.half && !from.half) {
        transpose(to.data, to_stride, from.data, from_stride, rows, cols);
        return;
    }
    float plain[LANES * LANES], turned[LANES * LANES];
    for (int row = 0; row < rows; row += LANES) {
        for (int col = 0; col < cols; col += LANES) {
            int height = MIN(LANES, rows - row), width = MIN(LANES, cols - col);
            for (size_t i = 0; i < (size_t)height; i++)
                store(plain + i * LANES, read_cells(from, (row + i) * from_stride + col, width));
            transpose(turned, LANES, plain, LANES, height, width);
            for (size_t j = 0; j < (size_t)width; j++) {
                size_t at = (col + j) * to_stride + row;
                if (height == 1)
                    write_cell(to, at, turned[j * LANES]);
                else
                    write_cells(to, at, load_some(turned + j * LANES, height), height);
            }
        }
    }
}

/* A pair is two BF16 in one lane, the first in its low half. Both are widened from BF16. */
INLINE Vec pair_up(Vec first, Vec second)
{
    return (Bits){.words = (Bits){first}.words >> 16 | (Bits){second}.words}.vec;
}

INLINE Vec first_of_pairs(Vec pairs)
{
    return (Bits){.words = (Bits){pairs}.words << 16}.vec;
}

INLINE Vec second_of_pairs(Vec pairs)
{
    return (Bits){.words = (Bits){pairs}.words & 0xFFFF0000}.vec;
}

#ifndef HAS_PAIRS
/* Lane i pairs from[i] with from[LANES + i]. */
INLINE Vec load_pairs(const uint16_t *from)
{
    return pair_up(load_bf16(from), load_bf16(from + LANES));
}

/* c + the dot product of each lane's pairs, to the bits of VDPBF16PS. */
INLINE Vec vdot(Vec a, Vec b, Vec c)
{
    c = vfma(second_of_pairs(a), second_of_pairs(b), c);
    return vfma(first_of_pairs(a), first_of_pairs(b), c);
}
#endif
