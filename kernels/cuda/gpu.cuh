/* A GPU's state, and how host code launches kernels on it. */
#pragma once

#include <assert.h>

#include <initializer_list>
#include <type_traits>
#include <vector>

#include "kernels/cuda/ptx.cuh"

extern "C" {
#include "kernels/cuda/module.h"
}

constexpr size_t WORKSPACE_BYTES = 32 << 20, STAGING_BYTES = 16 << 20;
constexpr int WARP = 32, BLOCK = 256;

/* An allocation that can give its memory back and keep its address. */
struct Region {
    void *data;
    size_t bytes;
    void *host_copy; /* NULL for scratch. */
    bool mapped;
};

struct Products;

struct Gpu {
    cudaStream_t stream, recorder;
    cudaStream_t launches; /* One of the two. */
    void *workspace;       /* Each table entry may use all of it. */
    char *staging;         /* Pinned host memory that transfers pass through. */
    size_t staged;         /* Bytes of it that the stream may still read. */
    std::vector<Region> regions;
    Products *products;
    bool starts_early;
    bool failed; /* The first failure stays, and stops all later work. */
    Error failure;
};

/* Also makes it the current device. */
Gpu &gpu_of(Device *device);
/* Keeps a failure for `finish`, and tells whether all is still well. */
bool check(Gpu &gpu, cudaError_t result, const char *doing);
bool synchronize(Gpu &gpu);

struct Grid {
    size_t blocks;
    int threads = BLOCK;
    size_t shared_bytes = 0;
    bool awaits = false;
};

/* For a kernel that begins with await_earlier_kernels. Decoding is hundreds of short kernels, and
 * this hides most of the time between two. */
inline Grid early(Grid grid)
{
    grid.awaits = true;
    return grid;
}

inline Grid thread_each(size_t items)
{
    return {CEIL_DIV(items, BLOCK)};
}

template <typename... Parameters, typename... Arguments>
void launch(Device *device, void (*kernel)(Parameters...), Grid grid, Arguments... arguments)
{
    const size_t default_shared_limit = 48 << 10;
    Gpu &gpu = gpu_of(device);
    if (gpu.failed || !grid.blocks)
        return;
    assert(grid.blocks <= INT32_MAX);
    if (grid.shared_bytes > default_shared_limit)
        check(gpu,
              cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   int(grid.shared_bytes)),
              "reserving shared memory");
    START_KERNEL(kernel, unsigned(grid.blocks), unsigned(grid.threads), grid.shared_bytes,
                 gpu.launches, grid.awaits && gpu.starts_early && gpu.launches == gpu.recorder,
                 static_cast<Parameters>(arguments)...);
    check(gpu, cudaGetLastError(), "launching a kernel");
}

/* Calls `body` with a value of the C++ type that stands for dtype. */
template <typename Body> void with_type(DType dtype, Body body)
{
    if (dtype == BF16)
        body(__nv_bfloat16{});
    else if (dtype == F16)
        body(__half{});
    else
        body(float{});
}

/* The same for a type that is either T or float. */
template <typename T, typename Body> void with_type_or_float(DType dtype, Body body)
{
    if (dtype == F32)
        body(float{});
    else
        body(T{});
}

/* A thread moves this many elements at once where the shapes allow, and otherwise one. */
constexpr int VECTOR = 8;

template <typename Body> void with_vectors(bool allowed, Body body)
{
    if (allowed)
        body(std::integral_constant<int, VECTOR>{});
    else
        body(std::integral_constant<int, 1>{});
}

/* Calls body(element, vector length). */
template <typename Body> void with_layout(DType dtype, bool vectors, Body body)
{
    with_type(dtype,
              [&](auto element) { with_vectors(vectors, [&](auto n) { body(element, n); }); });
}

inline int row_stride(const Tensor &tensor)
{
    return tensor.cols + tensor.padding;
}

inline bool is_aligned(const void *data)
{
    return reinterpret_cast<uintptr_t>(data) % 16 == 0;
}

inline bool rows_hold_vectors(std::initializer_list<Tensor> tensors)
{
    bool all = true;
    for (const Tensor &tensor : tensors)
        all = all && is_aligned(tensor.data) && row_stride(tensor) % VECTOR == 0;
    return all;
}

inline bool buffers_hold_vectors(std::initializer_list<Tensor> tensors)
{
    bool all = true;
    for (const Tensor &tensor : tensors)
        all = all && is_aligned(tensor.data) && tensor.size % VECTOR == 0;
    return all;
}
