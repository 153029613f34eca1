/* The CPU kernels for AVX-512 with BF16 dot products. simd/cells.h says what the two do. */
#include <immintrin.h>

#include "kernels/cpu/lanes.h"

#define KERNELS avx512_bf16_kernels
#define KERNELS_NAME "avx512_bf16"
#define HAS_PAIRS

INLINE __m512 vdot(__m512 a, __m512 b, __m512 c)
{
    return _mm512_dpbf16_ps(c, (__m512bh)a, (__m512bh)b);
}

INLINE __m512 load_pairs(const uint16_t *from)
{
    static const uint16_t order[2 * LANES] = {0,  16, 1,  17, 2,  18, 3,  19, 4,  20, 5,
                                              21, 6,  22, 7,  23, 8,  24, 9,  25, 10, 26,
                                              11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    return (__m512)_mm512_permutexvar_epi16(_mm512_loadu_si512(order), _mm512_loadu_si512(from));
}

#include "kernels/cpu/avx512.c" // NOLINT(bugprone-suspicious-include)
