/* Small CUDA programs, right and wrong, that test the emulator itself. Runs the one named. */
#include <assert.h>

#include <initializer_list>

#include "kernels/cuda/ptx.cuh"

#define REQUIRE(call) assert((call) == cudaSuccess)

constexpr unsigned ALL = ~0U;
static cudaStream_t stream;
static float *data; /* 128 floats on the device. */

static float fetch(int index)
{
    float value = 0;
    REQUIRE(cudaMemcpyAsync(&value, data + index, sizeof value, cudaMemcpyDeviceToHost, stream));
    REQUIRE(cudaStreamSynchronize(stream));
    return value;
}

template <typename Body> static __global__ void __launch_bounds__(64) kernel(Body body, float *out)
{
    body(out, static_cast<float *>(shared_memory()), int(threadIdx.x));
}

/* Runs `body(data, shared, thread)` on two warps. */
template <typename Body> static void run(Body body, float *out = data)
{
    START_KERNEL(kernel<Body>, 1, 64, 1024, stream, false, body, out);
    REQUIRE(cudaGetLastError());
    REQUIRE(cudaStreamSynchronize(stream));
}

static void collectives()
{
    run([](float *, float *, int thread) {
        int lane = thread % 32;
        assert(__shfl_sync(ALL, int64_t(thread) << 40, 37) == int64_t(thread - lane + 5) << 40);
        assert(__shfl_xor_sync(ALL, thread, 9) == (thread ^ 9));
        assert(__shfl_up_sync(ALL, thread, 4) == (lane < 4 ? thread : thread - 4));
        assert(__ballot_sync(ALL, lane % 4 == 1) == 0x22222222);
        assert(__syncthreads_or(thread == 40));
        assert(!__syncthreads_or(false));
    });
}

static float a_at(int row, int k)
{
    return float((row * 7 + k * 3) % 11 - 5);
}

static float b_at(int k, int col)
{
    return float((k * 5 + col * col) % 13 - 6);
}

/* The positions are the PTX ISA's formulas for the fragments of m16n8k16. */
template <typename T> static void tensor_cores()
{
    run([](float *, float *shared, int thread) {
        int lane = thread % 32, group = lane >> 2, pair = lane % 4 * 2;
        T a[8], b[4];
        for (int i = 0; i < 8; i++)
            a[i] = a_at(i < 2 || (i >= 4 && i < 6) ? group : group + 8, pair + (i & 1) + i / 4 * 8);
        for (int i = 0; i < 4; i++)
            b[i] = b_at(pair + (i & 1) + i / 2 * 8, group);
        uint32_t a_bits[4], b_bits[2], loaded[4];
        memcpy(a_bits, a, sizeof a);
        memcpy(b_bits, b, sizeof b);
        float c[4] = {1, 2, 3, 4};
        multiply_tiles<T>(c, a_bits, b_bits[0], b_bits[1]);
        for (int i = 0; i < 4; i++) {
            for (int k = 0; k < 16; k++)
                c[i] -= a_at(group + i / 2 * 8, k) * b_at(k, pair + (i & 1));
            assert(c[i] == float(i + 1));
        }
        T *a_rows = reinterpret_cast<T *>(shared), *b_rows = a_rows + 256;
        for (int i = thread; i < 256; i += 64) {
            a_rows[i] = a_at(i / 16, i % 16);
            b_rows[i] = b_at(i / 16, i % 16);
        }
        __syncthreads();
        load_matrices<false>(loaded, a_rows + lane % 16 * 16 + lane / 16 * 8);
        assert(!memcmp(loaded, a_bits, sizeof a_bits));
        load_matrices<true>(loaded, b_rows + lane % 16 * 16 + lane / 16 * 8);
        assert(!memcmp(loaded, b_bits, sizeof b_bits));
    });
}

static void late_copies()
{
    assert(isnan(fetch(0)));
    REQUIRE(cudaMemsetAsync(data, 0, 512, stream));
    run([](float *out, float *shared, int thread) {
        if (thread)
            return;
        assert(isnan(shared[0]));
        shared[0] = shared[4] = 1;
        for (int i : {0, 4}) {
            copy_async(shared + i, out + i, true);
            commit_copies();
        }
        await_copies<1>();
        assert(shared[0] == 0 && isnan(shared[4]));
        await_copies<0>();
        assert(shared[4] == 0);
    });
    float *pinned;
    REQUIRE(cudaMallocHost(&pinned, sizeof *pinned));
    *pinned = 1;
    REQUIRE(cudaMemcpyAsync(data, pinned, sizeof *pinned, cudaMemcpyHostToDevice, stream));
    *pinned = 2;
    assert(fetch(0) == 2);
}

static cudaError_t try_launch(dim3 blocks, int threads, int shared_bytes, int raised_to = 0)
{
    auto body = [](float *, float *, int) {};
    if (raised_to)
        cudaFuncSetAttribute(kernel<decltype(body)>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             raised_to);
    START_KERNEL(kernel<decltype(body)>, blocks, threads, shared_bytes, stream, false, body, data);
    return cudaGetLastError();
}

static void limits()
{
    REQUIRE(try_launch(1, 64, 48 << 10));
    assert(try_launch(1, 96, 0) && try_launch(0, 32, 0) && try_launch(dim3(1, 65536), 32, 0));
    assert(try_launch(1, 32, 49 << 10) && try_launch(1, 32, 0, 100 << 10));
    REQUIRE(try_launch(1, 32, 99 << 10, 99 << 10));
    void *more;
    assert(cudaMalloc(&more, size_t(25) << 30) == cudaErrorMemoryAllocation);
    cudaIpcMemHandle_t handle;
    REQUIRE(cudaIpcGetMemHandle(&handle, data));
    assert(cudaIpcOpenMemHandle(&more, handle, cudaIpcMemLazyEnablePeerAccess));
    cudaGraph_t graph;
    REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    assert(cudaMalloc(&more, 4) == cudaErrorStreamCaptureUnsupported);
    assert(cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureInvalidated);
}

static void pointer_to_the_host()
{
    float pageable[64];
    run([](float *, float *, int) {}, pageable);
}

static void pointer_to_another_gpu()
{
    REQUIRE(cudaSetDevice(1));
    REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    run([](float *, float *, int) {});
}

#define KERNEL(name, ...)                                                                     \
    {                                                                                         \
        name, [] {                                                                            \
            run([]([[maybe_unused]] float *out, [[maybe_unused]] float *shared, int thread) { \
                __VA_ARGS__;                                                                  \
            });                                                                               \
        }                                                                                     \
    }

static constexpr struct {
    const char *name;
    void (*run)();
} SCENARIOS[] = {
    {"collectives", collectives},
    {"bf16 tiles", tensor_cores<__nv_bfloat16>},
    {"fp16 tiles", tensor_cores<__half>},
    {"late copies", late_copies},
    {"limits", limits},
    {"host pointer", pointer_to_the_host},
    {"foreign pointer", pointer_to_another_gpu},
    KERNEL("read past the end", out[0] = out[65 + thread]),
    KERNEL("write before the start", out[thread - 1] = 0),
    KERNEL("past shared memory", shared[193 + thread] = 0),
    KERNEL("misaligned", *reinterpret_cast<float4 *>(out + thread) = {}),
    KERNEL("deadlock", thread % 2 ? __syncwarp() : __syncthreads()),
    KERNEL("divergence", thread % 2 ? __ballot_sync(ALL, 1) : __shfl_sync(ALL, 1U, 0)),
};

int main(int, char **argv)
{
    REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    REQUIRE(cudaMalloc(&data, 128 * sizeof *data));
    for (const auto &scenario : SCENARIOS)
        if (!strcmp(scenario.name, argv[1])) {
            scenario.run();
            return 0;
        }
    return 2;
}
