/* The AVX-512 kernels over SIMDe's intrinsics, so that they are checked on any processor. */
#include <string.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include "kernels/kernels.h"

/* Older releases of SIMDe lack the first three, and split the last into a product and a sum. */
#undef _mm512_maskz_loadu_ps
#undef _mm512_mask_storeu_ps
#undef _mm512_cvtepu16_epi32
#undef _mm512_fmadd_ps
// NOLINTBEGIN(*-reserved-*identifier)
#define _mm512_maskz_loadu_ps masked_load
#define _mm512_mask_storeu_ps masked_store
#define _mm512_cvtepu16_epi32 zero_extend
#define _mm512_fmadd_ps fused_multiply_add
// NOLINTEND(*-reserved-*identifier)

typedef union {
    simde__m512 vector;
    float lane[16];
} Lanes;

static simde__m512 masked_load(uint16_t mask, const float *from)
{
    Lanes result;
    for (int i = 0; i < 16; i++)
        result.lane[i] = mask >> i & 1 ? from[i] : 0;
    return result.vector;
}

static void masked_store(float *to, uint16_t mask, simde__m512 a)
{
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1)
            to[i] = (Lanes){a}.lane[i];
}

static simde__m512i zero_extend(simde__m256i a)
{
    uint16_t narrow[16];
    uint32_t wide[16];
    memcpy(narrow, &a, sizeof narrow);
    for (int i = 0; i < 16; i++)
        wide[i] = narrow[i];
    return simde_mm512_loadu_si512(wide);
}

static __attribute__((noinline)) simde__m512 fused_multiply_add(simde__m512 a, simde__m512 b,
                                                                simde__m512 c)
{
    Lanes x = {a}, y = {b}, result = {c};
    for (int i = 0; i < 16; i++)
        result.lane[i] = fmaf(x.lane[i], y.lane[i], result.lane[i]);
    return result.vector;
}

#define KERNELS avx512_emulated_kernels
#define UNROLLED /* That would take a minute to compile. */
#define KERNELS_NAME "avx512_emulated"
#include "kernels/cpu/avx512.c" // NOLINT(bugprone-suspicious-include)
