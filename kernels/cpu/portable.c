/* The CPU kernels in plain C, for any processor. simd/vector.h says what each primitive does. */
#include <math.h>
#include <string.h>

#include "kernels/cpu/lanes.h"

#define KERNELS portable_kernels
#define KERNELS_NAME "portable"
#define TILE_PANELS 1

typedef struct {
    float lane[LANES];
} Vec;

/* Loops, not inlined by force: the compiler vectorizes them where it can. */
#define LANEWISE(signature, expression)    \
    static inline Vec signature            \
    {                                      \
        Vec result;                        \
        for (int i = 0; i < LANES; i++)    \
            result.lane[i] = (expression); \
        return result;                     \
    }

static inline float power_of_two(float biased)
{
    uint32_t bits;
    memcpy(&bits, &biased, sizeof bits);
    bits <<= 23;
    memcpy(&biased, &bits, sizeof bits);
    return biased;
}

LANEWISE(splat(float x), x)
LANEWISE(load(const float *from), from[i])
LANEWISE(load_part(const float *from, int n), i < n ? from[i] : 0)
LANEWISE(load_bf16(const uint16_t *from), from_bf16(from[i]))
LANEWISE(vadd(Vec a, Vec b), a.lane[i] + b.lane[i])
LANEWISE(vsub(Vec a, Vec b), a.lane[i] - b.lane[i])
LANEWISE(vmul(Vec a, Vec b), a.lane[i] * b.lane[i])
LANEWISE(vdiv(Vec a, Vec b), a.lane[i] / b.lane[i])
LANEWISE(vmax(Vec a, Vec b), a.lane[i] > b.lane[i] ? a.lane[i] : b.lane[i])
LANEWISE(vsqrt(Vec a), sqrtf(a.lane[i]))
LANEWISE(vfma(Vec a, Vec b, Vec c), fmaf(a.lane[i], b.lane[i], c.lane[i]))
LANEWISE(if_less(Vec a, Vec b, Vec yes, Vec no), a.lane[i] < b.lane[i] ? yes.lane[i] : no.lane[i])
LANEWISE(low_bits_as_exponent(Vec a), power_of_two(a.lane[i]))

static inline void store_part(float *to, Vec a, int n)
{
    memcpy(to, a.lane, (size_t)n * sizeof(float));
}

static inline void store(float *to, Vec a)
{
    memcpy(to, a.lane, sizeof a);
}

static inline void transpose_8x8(float *to, size_t to_stride, const float *from, size_t from_stride)
{
    for (size_t i = 0; i < 8; i++)
        for (size_t j = 0; j < 8; j++)
            to[i * to_stride + j] = from[j * from_stride + i];
}

#include "kernels/cpu/simd/table.h"
