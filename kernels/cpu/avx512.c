/* The CPU kernels for AVX-512F. simd/vector.h says what each primitive does. */

/* avx512_bf16.c and the tests compile this file too, under other names. */
#ifndef KERNELS
#include <immintrin.h>
#define KERNELS avx512_kernels
#define KERNELS_NAME "avx512"
#endif

#include "kernels/cpu/transpose_avx.h"

#define TILE_PANELS 4 /* 6 x 64 sums take 24 of the 32 registers. */

typedef __m512 Vec;

#define splat _mm512_set1_ps
#define load _mm512_loadu_ps
#define store _mm512_storeu_ps
#define vadd _mm512_add_ps
#define vsub _mm512_sub_ps
#define vmul _mm512_mul_ps
#define vdiv _mm512_div_ps
#define vmax _mm512_max_ps
#define vsqrt _mm512_sqrt_ps
#define vfma _mm512_fmadd_ps

INLINE Vec load_part(const float *from, int n)
{
    return _mm512_maskz_loadu_ps((uint16_t)((1U << n) - 1), from);
}

INLINE Vec load_bf16(const uint16_t *from)
{
    __m256i halves = _mm256_loadu_si256((const __m256i *)from);
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16));
}

INLINE void store_part(float *to, Vec a, int n)
{
    _mm512_mask_storeu_ps(to, (uint16_t)((1U << n) - 1), a);
}

INLINE Vec if_less(Vec a, Vec b, Vec yes, Vec no)
{
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), no, yes);
}

INLINE Vec low_bits_as_exponent(Vec a)
{
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(a), 23));
}

/* Four rounds of zipping each row of the first half with its fellow in the second. */
#define HAS_TRANSPOSE_16X16
INLINE void transpose_16x16(float *to, size_t to_stride, const float *from, size_t from_stride)
{
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    Vec rows[5][LANES];
#pragma GCC unroll 16
    for (size_t i = 0; i < LANES; i++)
        rows[0][i] = load(from + i * from_stride);
#pragma GCC unroll 64
    for (int step = 0; step < 4 * LANES; step++) {
        int round = step / LANES, i = step % LANES;
        rows[round + 1][i] = _mm512_permutex2var_ps(rows[round][i / 2], i % 2 ? high : low,
                                                    rows[round][i / 2 + LANES / 2]);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < LANES; i++)
        store(to + i * to_stride, rows[4][i]);
}

#include "kernels/cpu/simd/table.h"
