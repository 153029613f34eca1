/* Stands in for NVIDIA's header. Conversions round to nearest, ties to even. */
#pragma once

#include "cuda_language.h"

// NOLINTBEGIN(*-reserved-*identifier): these are NVIDIA's names.
struct __nv_bfloat16 {
    uint16_t bits;

    __nv_bfloat16() = default;
    __nv_bfloat16(float x)
    {
        unsigned wide = __float_as_uint(x);
        bits = isnan(x) ? 0x7FFF : (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
    }
    operator float() const
    {
        return __uint_as_float(static_cast<unsigned>(bits) << 16);
    }
};

struct alignas(4) __nv_bfloat162 {
    __nv_bfloat16 x, y;
};

inline __nv_bfloat16 __float2bfloat16_rn(float x)
{
    return x;
}

inline float __bfloat162float(__nv_bfloat16 x)
{
    return x;
}

inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y)
{
    return {x, y};
}
// NOLINTEND(*-reserved-*identifier)
