/* Stands in for the file of this name, which says what each function does. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "tests/emulator/launch.h"

#define START_KERNEL(kernel, blocks, threads, shared_bytes, stream, early, ...)          \
    emulator::Launch{                                                                    \
        {__FILE__, __LINE__}, dim3(blocks), dim3(threads), size_t(shared_bytes), stream} \
        .start(kernel, __VA_ARGS__)

/* Kernels run one after another here. */
inline void await_earlier_kernels()
{
}

template <typename Kernel> bool can_start_early(Kernel /* kernel */)
{
    return false;
}

inline void *shared_memory()
{
    return emulator::place.shared;
}

inline float fast_exp2(float x)
{
    return x < -126 ? 0 : exp2f(x);
}

inline void copy_async(void *shared, const void *global, bool read, emulator::Site site = {})
{
    emulator::start_copy(shared, global, read, site);
}

inline void commit_copies()
{
    emulator::commit_copies();
}

template <int PENDING> void await_copies()
{
    emulator::await_copies(PENDING);
}

template <bool TRANSPOSED>
void load_matrices(uint32_t (&out)[4], const void *shared_row, emulator::Site site = {})
{
    emulator::load_matrices(out, shared_row, TRANSPOSED, site);
}

template <typename T>
void multiply_tiles(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                    emulator::Site site = {})
{
    static_assert(std::is_same_v<T, __half> || std::is_same_v<T, __nv_bfloat16>);
    emulator::multiply_tiles(c, a, b0, b1, std::is_same_v<T, __half>, site);
}
