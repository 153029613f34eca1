/* Stands in for NVIDIA's header. Conversions round to nearest, ties to even. */
#pragma once

#include "cuda_language.h"

// NOLINTBEGIN(*-reserved-*identifier): these are NVIDIA's names.
struct __half {
    uint16_t bits;

    __half() = default;
    __half(float x) : bits(__builtin_ia32_vcvtps2ph(Four{x}, 0)[0])
    {
    }
    operator float() const
    {
        return __builtin_ia32_vcvtph2ps(Eight{static_cast<short>(bits)})[0];
    }

  private:
    /* For the F16C instructions, whose header takes longer to compile than most kernels. */
    using Four = float __attribute__((vector_size(16)));
    using Eight = short __attribute__((vector_size(16)));
};

struct alignas(4) __half2 {
    __half x, y;
};

inline __half __float2half_rn(float x)
{
    return x;
}

inline float __half2float(__half x)
{
    return x;
}

inline __half2 __floats2half2_rn(float x, float y)
{
    return {x, y};
}
// NOLINTEND(*-reserved-*identifier)
