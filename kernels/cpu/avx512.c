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

#include "kernels/cpu/simd/table.h"
