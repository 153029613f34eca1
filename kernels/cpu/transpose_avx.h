/* An 8 x 8 transposition for both x86 kernel sets. Include the intrinsics first. */
#pragma once

#include "kernels/cpu/lanes.h"

INLINE void transpose_8x8(float *to, size_t to_stride, const float *from, size_t from_stride)
{
#pragma GCC unroll 2
    for (size_t col = 0; col < 8; col += 4) {
        /* Rows i and i + 4 share a register, which leaves a 4 x 4 transposition in each half. */
        __m256 rows[4];
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++)
            rows[i] = _mm256_insertf128_ps(
                _mm256_castps128_ps256(_mm_loadu_ps(from + i * from_stride + col)),
                _mm_loadu_ps(from + (i + 4) * from_stride + col), 1);
        __m256 low01 = _mm256_unpacklo_ps(rows[0], rows[1]);
        __m256 low23 = _mm256_unpacklo_ps(rows[2], rows[3]);
        __m256 high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
        __m256 high23 = _mm256_unpackhi_ps(rows[2], rows[3]);
        _mm256_storeu_ps(to + col * to_stride, _mm256_shuffle_ps(low01, low23, 0x44));
        _mm256_storeu_ps(to + (col + 1) * to_stride, _mm256_shuffle_ps(low01, low23, 0xEE));
        _mm256_storeu_ps(to + (col + 2) * to_stride, _mm256_shuffle_ps(high01, high23, 0x44));
        _mm256_storeu_ps(to + (col + 3) * to_stride, _mm256_shuffle_ps(high01, high23, 0xEE));
    }
}
