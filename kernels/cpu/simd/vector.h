/* Vector mathematics over the primitives that each instruction set's file defines first:
 *
 *   Vec                          LANES floats
 *   splat, load, store           unaligned
 *   load_part, store_part        the first n lanes; the others load as zero
 *   load_bf16                    widens
 *   vadd vsub vmul vdiv vsqrt    correctly rounded, as is vfma(a, b, c) = a * b + c
 *   vmax(a, b)                   a > b ? a : b
 *   if_less(a, b, yes, no)       a < b ? yes : no
 *   low_bits_as_exponent         the bits, shifted left by 23
 *   transpose_8x8                and, optionally, transpose_16x16
 *
 * The files in this folder hold static functions and are compiled once for each set. */
#pragma once

#include <math.h>
#include <omp.h>
#include <string.h>

#include "kernels/host.h"

/* These two take how many elements remain, which may be more than a vector. */
INLINE Vec load_some(const float *from, int remaining)
{
    return remaining >= LANES ? load(from) : load_part(from, remaining);
}

INLINE void store_some(float *to, Vec a, int remaining)
{
    if (remaining >= LANES)
        store(to, a);
    else
        store_part(to, a, remaining);
}

/* `a` in the first `remaining` lanes, `filler` in the others. */
INLINE Vec keep_some(Vec a, int remaining, float filler)
{
    static const float index[LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return remaining >= LANES ? a : if_less(load(index), splat((float)remaining), a, splat(filler));
}

INLINE float lane_sum(Vec a)
{
    float lane[LANES], quarter[4];
    store(lane, a);
    for (int i = 0; i < 4; i++)
        quarter[i] = (lane[i] + lane[i + 8]) + (lane[i + 4] + lane[i + 12]);
    return (quarter[0] + quarter[2]) + (quarter[1] + quarter[3]);
}

static float row_max(const float *x, int n)
{
    Vec best = splat(-INFINITY);
    for (int i = 0; i < n; i += LANES)
        best = vmax(keep_some(load_some(x + i, n - i), n - i, -INFINITY), best);
    float lane[LANES], quarter[4];
    store(lane, best);
    for (int i = 0; i < 4; i++)
        quarter[i] = MAX(MAX(lane[i], lane[i + 8]), MAX(lane[i + 4], lane[i + 12]));
    return MAX(MAX(quarter[0], quarter[2]), MAX(quarter[1], quarter[3]));
}

/* e^x for x <= 88, as 2^n e^r with |r| <= ln(2) / 2. Zero below -87; NaN stays NaN. */
INLINE Vec vexp(Vec x)
{
    /* Adding 1.5 * 2^23 rounds to an integer; the 127 leaves a biased exponent in the low bits. */
    const float shifter = 0x1.8p23F + 127, ln2_high = 0x1.62ep-1F;
    Vec shifted = vfma(x, splat((float)M_LOG2E), splat(shifter));
    Vec n = vsub(shifted, splat(shifter));
    Vec r = vfma(n, splat((float)(ln2_high - M_LN2)), vfma(n, splat(-ln2_high), x));
    Vec series = vfma(splat(1.F / 5040), r, splat(1.F / 720));
    series = vfma(vfma(series, r, splat(1.F / 120)), r, splat(1.F / 24));
    series = vfma(vfma(series, r, splat(1.F / 6)), r, splat(0.5F));
    series = vfma(vfma(series, r, splat(1)), r, splat(1));
    return if_less(x, splat(-87), splat(0), vmul(series, low_bits_as_exponent(shifted)));
}

INLINE Vec vsigmoid(Vec x)
{
    return vdiv(splat(1), vadd(splat(1), vexp(vsub(splat(0), vmax(splat(-87), x)))));
}

/* to[j][i] = from[i][j]. */
static void transpose(float *to, size_t to_stride, const float *from, size_t from_stride, int rows,
                      int cols)
{
#ifdef HAS_TRANSPOSE_16X16
    for (; rows == LANES && cols >= LANES; cols -= LANES, from += LANES, to += LANES * to_stride)
        transpose_16x16(to, to_stride, from, from_stride);
#endif
    for (size_t j = 0; j < (size_t)cols; j += 8) {
        for (size_t i = 0; i < (size_t)rows; i += 8) {
            if (i + 8 <= (size_t)rows && j + 8 <= (size_t)cols) {
                transpose_8x8(to + j * to_stride + i, to_stride, from + i * from_stride + j,
                              from_stride);
                continue;
            }
            for (size_t row = i; row < MIN(i + 8, (size_t)rows); row++)
                for (size_t col = j; col < MIN(j + 8, (size_t)cols); col++)
                    to[col * to_stride + row] = from[row * from_stride + col];
        }
    }
}

/* The calling thread's share of a workspace of device->threads equal parts. */
INLINE float *own_part(float *workspace, size_t floats_each)
{
    return workspace + (size_t)omp_get_thread_num() * floats_each;
}
