/* What nvcc adds to C++: qualifiers, vector types, thread indices and intrinsics. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include <type_traits>

#include "tests/emulator/threads.h"

// NOLINTBEGIN(*-reserved-*identifier): these are NVIDIA's names.
#define __global__ __attribute__((noinline))
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__ noinline
#define __align__(bytes) __attribute__((aligned(bytes)))
#ifdef __clang__ /* Which only lints, and takes no template parameter here. */
#define __launch_bounds__(...)
#else
/* Starts the kernel with one no-op instruction for each warp, which the launch counts. */
#define __launch_bounds__(threads, ...) \
    __attribute__((patchable_function_entry(((threads) + 31) / 32)))
#endif

struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) float4 {
    float x, y, z, w;
};
struct alignas(8) uint2 {
    unsigned x, y;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

inline float2 make_float2(float x, float y)
{
    return {x, y};
}

inline float4 make_float4(float x, float y, float z, float w)
{
    return {x, y, z, w};
}

inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w)
{
    return {x, y, z, w};
}

#define threadIdx (static_cast<const dim3 &>(emulator::place.thread))
#define blockIdx (static_cast<const dim3 &>(emulator::place.block))
#define blockDim (static_cast<const dim3 &>(emulator::place.threads))
#define gridDim (static_cast<const dim3 &>(emulator::place.blocks))

#define __syncthreads() ((void)emulator::block_barrier(false, {__FILE__, __LINE__}))
#define __syncthreads_or(vote) ((int)emulator::block_barrier((vote), {__FILE__, __LINE__}))

inline void __syncwarp(unsigned mask = ~0U, emulator::Site site = {})
{
    emulator::ballot(mask, false, site);
}

inline unsigned __ballot_sync(unsigned mask, int vote, emulator::Site site = {})
{
    return emulator::ballot(mask, vote, site);
}

template <typename T> T __shfl_sync(unsigned mask, T value, int lane, emulator::Site site = {})
{
    static_assert(std::is_arithmetic_v<T> && sizeof(T) >= 4);
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = emulator::shuffle(mask, bits, lane & 31, site);
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <typename T> T __shfl_xor_sync(unsigned mask, T value, int flip, emulator::Site site = {})
{
    return __shfl_sync(mask, value, emulator::place.lane ^ flip, site);
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, emulator::Site site = {})
{
    int lane = emulator::place.lane, below = lane - static_cast<int>(distance);
    return __shfl_sync(mask, value, below < 0 ? lane : below, site);
}

inline int __ffs(int x)
{
    return __builtin_ffs(x);
}

inline int __popc(unsigned x)
{
    return __builtin_popcount(x);
}

inline int __clz(int x)
{
    return x ? __builtin_clz(x) : 32;
}

template <typename A, typename B> std::common_type_t<A, B> min(A a, B b)
{
    using T = std::common_type_t<A, B>;
    if constexpr (std::is_floating_point_v<T>)
        return fmin(T(a), T(b));
    else
        return T(b) < T(a) ? b : a;
}

template <typename A, typename B> std::common_type_t<A, B> max(A a, B b)
{
    using T = std::common_type_t<A, B>;
    if constexpr (std::is_floating_point_v<T>)
        return fmax(T(a), T(b));
    else
        return T(a) < T(b) ? b : a;
}

/* There are no floating-point atomics, whose result would depend on the threads' order. Threads
 * take turns only at barriers, so these need no lock. */
template <typename T> using AtomicOperand = std::enable_if_t<std::is_integral_v<T>, T>;

template <typename T> T atomicAdd(T *target, AtomicOperand<T> value)
{
    T old = *target;
    *target = old + value;
    return old;
}

template <typename T> T atomicOr(T *target, AtomicOperand<T> value)
{
    T old = *target;
    *target = old | value;
    return old;
}

template <typename T> T atomicMin(T *target, AtomicOperand<T> value)
{
    T old = *target;
    *target = min(old, value);
    return old;
}

inline unsigned __float_as_uint(float x)
{
    return __builtin_bit_cast(unsigned, x);
}

inline float __uint_as_float(unsigned x)
{
    return __builtin_bit_cast(float, x);
}

/* As documented, a divisor beyond 2^126 gives 0, or NaN if x is infinite. */
inline float __fdividef(float x, float y)
{
    return fabsf(y) > 0x1p126F ? x * copysignf(0, y) : x / y;
}

inline float rsqrtf(float x)
{
    return 1 / sqrtf(x);
}

inline void sincospif(float x, float *sine, float *cosine)
{
    double angle = M_PI * fmod(x, 2.0);
    *sine = float(sin(angle));
    *cosine = float(cos(angle));
}
// NOLINTEND(*-reserved-*identifier)
