/* Loads, stores and sums for device code. Arithmetic is in fp32 whatever the stored type, and the
 * compiler may not fuse it, so that one expression gives the same bits in every kernel. */
#pragma once

#include <math.h>
#include <string.h>

#include "kernels/cuda/gpu.cuh"

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

constexpr unsigned ALL_LANES = 0xFFFFFFFF;
constexpr float LOG2_E = 1.44269504088896341F;

INLINE float widen(float x)
{
    return x;
}

INLINE float widen(__nv_bfloat16 x)
{
    return __bfloat162float(x);
}

INLINE float widen(__half x)
{
    return __half2float(x);
}

template <typename T> INLINE T narrow(float x)
{
    if constexpr (std::is_same_v<T, __nv_bfloat16>)
        return __float2bfloat16_rn(x);
    else if constexpr (std::is_same_v<T, __half>)
        return __float2half_rn(x);
    else
        return x;
}

/* Two 16-bit numbers by one instruction. */
template <typename T> INLINE uint32_t narrow_pair(float low, float high)
{
    uint32_t bits;
    if constexpr (std::is_same_v<T, __half>) {
        __half2 pair = __floats2half2_rn(low, high);
        memcpy(&bits, &pair, sizeof bits);
    } else {
        __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
        memcpy(&bits, &pair, sizeof bits);
    }
    return bits;
}

/* Aligned, so that it moves in as few instructions as can be. */
template <typename T, int N> struct alignas(MIN(sizeof(T) * N, 16)) Pack {
    T at[N];
};

template <int N> using Floats = Pack<float, N>;

template <int N, typename T> INLINE Pack<T, N> load_stored(const T *from)
{
    Pack<T, N> stored;
    if constexpr (sizeof stored == sizeof(uint4)) {
        /* Copied as a Pack, it would be loaded a 16-bit element at a time. */
        uint4 bits = *reinterpret_cast<const uint4 *>(from);
        memcpy(static_cast<void *>(&stored), &bits, sizeof bits);
    } else {
        stored = *reinterpret_cast<const Pack<T, N> *>(from);
    }
    return stored;
}

template <int N, typename T> INLINE Floats<N> load(const T *from)
{
    Pack<T, N> stored = load_stored<N>(from);
    Floats<N> x;
    UNROLL
    for (int i = 0; i < N; i++)
        x.at[i] = widen(stored.at[i]);
    return x;
}

template <int N, typename T> INLINE void store(T *to, const Floats<N> &x)
{
    if constexpr (N == 1) {
        *to = narrow<T>(x.at[0]);
    } else if constexpr (std::is_same_v<T, float>) {
        *reinterpret_cast<Floats<N> *>(to) = x;
    } else {
        Pack<uint32_t, N / 2> pairs;
        UNROLL
        for (int i = 0; i < N / 2; i++)
            pairs.at[i] = narrow_pair<T>(x.at[2 * i], x.at[2 * i + 1]);
        *reinterpret_cast<Pack<uint32_t, N / 2> *>(to) = pairs;
    }
}

template <int N> INLINE Floats<N> operator+(Floats<N> a, const Floats<N> &b)
{
    UNROLL
    for (int i = 0; i < N; i++)
        a.at[i] += b.at[i];
    return a;
}

INLINE float fast_exp(float x)
{
    return fast_exp2(x * LOG2_E);
}

INLINE int lane()
{
    return int(threadIdx.x) % WARP;
}

INLINE int warp()
{
    return int(threadIdx.x) / WARP;
}

INLINE size_t thread_number()
{
    return size_t(blockIdx.x) * blockDim.x + threadIdx.x;
}

/* Where this thread's N elements lie, in a launch with a thread for each N of a matrix. */
struct Cell {
    size_t row;
    int col;
};

template <int N> INLINE Cell own_cell(int cols)
{
    size_t per_row = size_t(cols / N), row = thread_number() / per_row;
    return {row, int(thread_number() - row * per_row) * N};
}

struct Sum {
    template <typename T> INLINE T operator()(T a, T b) const
    {
        return a + b;
    }
};

struct Largest {
    INLINE float operator()(float a, float b) const
    {
        return fmaxf(a, b);
    }
};

/* Over each run of LANES neighbouring lanes; all of them get the result. */
template <int LANES = WARP, typename T, typename Combine>
INLINE T across_lanes(T x, Combine combine)
{
    UNROLL
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        x = combine(x, __shfl_xor_sync(ALL_LANES, x, distance));
    return x;
}

/* All threads get the result. `parts` is shared memory with room for a value from each warp. */
template <typename T, typename Combine> INLINE T across_block(T x, Combine combine, T *parts)
{
    x = across_lanes(x, combine);
    if (lane() == 0)
        parts[warp()] = x;
    __syncthreads();
    x = parts[0];
    for (int i = 1; i < int(blockDim.x) / WARP; i++)
        x = combine(x, parts[i]);
    __syncthreads();
    return x;
}
