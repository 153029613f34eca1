#include "engines/store/halves.h"

#include <math.h>

#include "base/text.h"

typedef union {
    uint32_t bits;
    float value;
} Word;

static void widen_bf16(const uint16_t *in, size_t count, float *out)
{
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        out[i] = (Word){.bits = (uint32_t)in[i] << 16}.value;
}

/* Subnormals go through an integer, so no operand or result is a float32 subnormal, which the
 * flush-to-zero modes would lose. Masks stand in for branches so that the loop vectorizes. */
static void widen_f16(const uint16_t *in, size_t count, float *out)
{
    const uint32_t rebias = (127 - 15) << 23;
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        int32_t magnitude = in[i] & 0x7FFF;
        uint32_t sign = (uint32_t)(in[i] & 0x8000) << 16;
        uint32_t is_tiny = -(uint32_t)(magnitude < 0x400);
        uint32_t is_special = -(uint32_t)(magnitude >= 0x7C00);
        uint32_t tiny = (Word){.value = (float)magnitude * 0x1p-24F}.bits;
        uint32_t normal = ((uint32_t)magnitude << 13) + rebias + (is_special & rebias);
        out[i] = (Word){.bits = sign | (is_tiny & tiny) | (~is_tiny & normal)}.value;
    }
}

void halves_widen(DType dtype, const uint16_t *in, size_t count, float *out)
{
    (dtype == BF16 ? widen_bf16 : widen_f16)(in, count, out);
}

enum { BF16_INFINITY = 0x7F80, F16_INFINITY = 0x7C00, HALF_NAN = 0x7FFF };

static uint32_t shift_rounding(uint32_t bits, int by)
{
    return (bits + (1U << (by - 1)) - 1 + (bits >> by & 1)) >> by;
}

static uint32_t narrow_magnitude(DType dtype, float magnitude)
{
    uint32_t bits = (Word){.value = magnitude}.bits;
    if (isnan(magnitude))
        return HALF_NAN;
    if (dtype == BF16)
        return shift_rounding(bits, 16);
    if (magnitude < 0x1p-14F)
        return (uint32_t)lrintf(magnitude * 0x1p24F);
    return magnitude < 0x1p16F ? shift_rounding(bits - ((127 - 15) << 23), 13) : F16_INFINITY;
}

bool halves_narrow(DType dtype, const float *in, size_t count, uint16_t *out)
{
    uint32_t infinity = dtype == BF16 ? BF16_INFINITY : F16_INFINITY;
    bool fits = true;
    for (size_t i = 0; i < count; i++) {
        uint32_t magnitude = narrow_magnitude(dtype, fabsf(in[i]));
        fits &= magnitude != infinity || isinf(in[i]);
        out[i] = (uint16_t)(magnitude | ((Word){.value = in[i]}.bits >> 16 & 0x8000));
    }
    return fits;
}

const char *dtype_name(DType dtype)
{
    return dtype == BF16 ? "bf16" : dtype == F16 ? "fp16" : "fp32";
}

bool dtype_parse(const char *name, DType *out)
{
    for (*out = F32; *out <= F16; ++*out)
        if (string_is(name, dtype_name(*out)))
            return true;
    return false;
}
