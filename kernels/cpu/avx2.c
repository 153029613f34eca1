/* The CPU kernels for AVX2 with FMA. simd/vector.h says what each primitive does. */
#include <immintrin.h>

#include "kernels/cpu/transpose_avx.h"

#define KERNELS avx2_kernels
#define KERNELS_NAME "avx2"
#define TILE_PANELS 1 /* 6 x 16 sums take 12 of the 16 registers. */
#define STEPS_UNROLLED _Pragma("GCC unroll 4")

typedef struct {
    __m256 low, high;
} Vec;

#define BINARY(name, intrinsic)                                           \
    INLINE Vec name(Vec a, Vec b)                                         \
    {                                                                     \
        return (Vec){intrinsic(a.low, b.low), intrinsic(a.high, b.high)}; \
    }

BINARY(vadd, _mm256_add_ps)
BINARY(vsub, _mm256_sub_ps)
BINARY(vmul, _mm256_mul_ps)
BINARY(vdiv, _mm256_div_ps)
BINARY(vmax, _mm256_max_ps)

INLINE Vec splat(float x)
{
    return (Vec){_mm256_set1_ps(x), _mm256_set1_ps(x)};
}

INLINE Vec load(const float *from)
{
    return (Vec){_mm256_loadu_ps(from), _mm256_loadu_ps(from + 8)};
}

INLINE __m256 widen_8(const uint16_t *from)
{
    __m128i halves = _mm_loadu_si128((const __m128i *)from);
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

INLINE Vec load_bf16(const uint16_t *from)
{
    return (Vec){widen_8(from), widen_8(from + 8)};
}

INLINE void store(float *to, Vec a)
{
    _mm256_storeu_ps(to, a.low);
    _mm256_storeu_ps(to + 8, a.high);
}

INLINE __m256i first_lanes(int n)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE Vec load_part(const float *from, int n)
{
    return (Vec){_mm256_maskload_ps(from, first_lanes(n)),
                 _mm256_maskload_ps(from + 8, first_lanes(n - 8))};
}

INLINE void store_part(float *to, Vec a, int n)
{
    _mm256_maskstore_ps(to, first_lanes(n), a.low);
    _mm256_maskstore_ps(to + 8, first_lanes(n - 8), a.high);
}

INLINE Vec vsqrt(Vec a)
{
    return (Vec){_mm256_sqrt_ps(a.low), _mm256_sqrt_ps(a.high)};
}

INLINE Vec vfma(Vec a, Vec b, Vec c)
{
    return (Vec){_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
}

INLINE Vec if_less(Vec a, Vec b, Vec yes, Vec no)
{
    return (Vec){_mm256_blendv_ps(no.low, yes.low, _mm256_cmp_ps(a.low, b.low, _CMP_LT_OQ)),
                 _mm256_blendv_ps(no.high, yes.high, _mm256_cmp_ps(a.high, b.high, _CMP_LT_OQ))};
}

INLINE Vec low_bits_as_exponent(Vec a)
{
    return (Vec){_mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(a.low), 23)),
                 _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(a.high), 23))};
}

#include "kernels/cpu/simd/table.h"
