/* Everything that only nvcc can compile: the launch, shared memory and inline PTX. The tests'
 * emulator replaces this file and NVIDIA's headers, and compiles the rest as it is. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <stdint.h>

/* An early kernel may start while the one before it runs, and must call await_earlier_kernels. */
#define START_KERNEL(kernel, blocks, threads, shared_bytes, stream, early, ...) \
    start_kernel(kernel, {blocks, threads, shared_bytes, stream}, early, __VA_ARGS__)

template <typename... Parameters>
void start_kernel(void (*kernel)(Parameters...), cudaLaunchConfig_t config, bool early,
                  Parameters... arguments)
{
    cudaLaunchAttribute overlap = {cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = 1;
    config.attrs = &overlap;
    config.numAttrs = early;
    cudaLaunchKernelEx(&config, kernel, arguments...);
}

/* Also lets the next early kernel start. */
__device__ __forceinline__ void await_earlier_kernels()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* Whether the code that this GPU runs for `kernel` has that wait in it. */
template <typename Kernel> bool can_start_early(Kernel kernel)
{
    cudaFuncAttributes attributes = {};
    return cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess && attributes.ptxVersion >= 90;
}

/* Kernels have no other shared memory than this, whose size their launch gives. */
__device__ __forceinline__ void *shared_memory()
{
    extern __shared__ __align__(128) char bytes[];
    return bytes;
}

/* Exactly 1 at 0 and exactly 0 at -inf; elsewhere within 2 ulp. */
__device__ __forceinline__ float fast_exp2(float x)
{
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

__device__ __forceinline__ uint32_t shared_address(const void *pointer)
{
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/* cp.async: starts to copy 16 aligned bytes from global to shared memory, or to write zeros
 * there without reading. */
__device__ __forceinline__ void copy_async(void *shared, const void *global, bool read)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
                 "l"(global), "r"(read ? 16 : 0)
                 : "memory");
}

/* Closes this thread's group of copies. */
__device__ __forceinline__ void commit_copies()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits until only this thread's newest PENDING groups may be unfinished. */
template <int PENDING> __device__ __forceinline__ void await_copies()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/* ldmatrix.x4: lane l gives row l % 8 of 8 x 8 matrix l / 8, and receives a pair from each. */
template <bool TRANSPOSED>
__device__ __forceinline__ void load_matrices(uint32_t (&out)[4], const void *shared_row)
{
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                     : "r"(shared_address(shared_row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                     : "r"(shared_address(shared_row))
                     : "memory");
}

/* mma.m16n8k16.row.col: c += a b, with a and b of type T. */
template <typename T>
__device__ void multiply_tiles(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

#define DEFINE_MULTIPLY_TILES(T, name)                                                       \
    template <>                                                                              \
    __device__ __forceinline__ void multiply_tiles<T>(float(&c)[4], const uint32_t(&a)[4],   \
                                                      uint32_t b0, uint32_t b1)              \
    {                                                                                        \
        asm("mma.sync.aligned.m16n8k16.row.col.f32." name "." name ".f32 {%0, %1, %2, %3}, " \
            "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                  \
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                 \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                 \
    }

DEFINE_MULTIPLY_TILES(__nv_bfloat16, "bf16")
DEFINE_MULTIPLY_TILES(__half, "f16")
