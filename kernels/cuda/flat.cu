/* Kernels on flat buffers, whatever their layout. */
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/numbers.cuh"

/* Enough blocks to fill any GPU. Fixed, so that a sum's order does not depend on the card. */
static const size_t SUMMING_BLOCKS = 1024;

static Grid summing_grid(size_t items)
{
    return {MIN(CEIL_DIV(items, BLOCK), SUMMING_BLOCKS), BLOCK, BLOCK / WARP * sizeof(double)};
}

void cuda_zero(Device *device, Tensor x)
{
    Gpu &gpu = gpu_of(device);
    if (x.size && !gpu.failed)
        check(gpu, cudaMemsetAsync(x.data, 0, tensor_bytes(x), gpu.launches), "clearing memory");
}

template <typename To, typename From, int N>
__global__ void convert(To *to, const From *from, size_t size, bool accumulate)
{
    size_t at = thread_number() * N;
    if (at < size)
        store(to + at, accumulate ? load<N>(from + at) + load<N>(to + at) : load<N>(from + at));
}

static void launch_convert(Device *device, Tensor to, Tensor from, bool accumulate)
{
    assert(to.size == from.size);
    with_layout(device->dtype, buffers_hold_vectors({to, from}), [&](auto element, auto n) {
        using T = decltype(element);
        with_type_or_float<T>(to.dtype, [&](auto target) {
            with_type_or_float<T>(from.dtype, [&](auto source) {
                launch(device, convert<decltype(target), decltype(source), decltype(n)::value>,
                       thread_each(to.size / n), to.data, from.data, to.size, accumulate);
            });
        });
    });
}

void cuda_copy(Device *device, Tensor to, Tensor from)
{
    Gpu &gpu = gpu_of(device);
    if (to.dtype != from.dtype)
        launch_convert(device, to, from, false);
    else if (to.size && !gpu.failed)
        check(
            gpu,
            cudaMemcpyAsync(to.data, from.data, tensor_bytes(to), cudaMemcpyDefault, gpu.launches),
            "copying");
}

void cuda_add(Device *device, Tensor to, Tensor from)
{
    launch_convert(device, to, from, true);
}

template <typename T> __global__ void multiply(T *x, const float *mask, size_t size, float factor)
{
    size_t at = thread_number();
    if (at < size)
        x[at] = narrow<T>(widen(x[at]) * (mask ? factor * mask[at] : factor));
}

void cuda_multiply(Device *device, Tensor x, float factor, Tensor mask)
{
    with_type(x.dtype, [&](auto element) {
        launch(device, multiply<decltype(element)>, thread_each(x.size), x.data, mask.data, x.size,
               factor);
    });
}

/* The SplitMix64 finalizer, over a word and its place. */
INLINE uint64_t hash_word(uint64_t word, size_t place)
{
    uint64_t x = word + 0x9E3779B97F4A7C15U * (place + 1);
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9U;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBU;
    return x ^ (x >> 31);
}

template <typename Word, int N>
__global__ void sum_hashes(unsigned long long *total, const Pack<Word, N> *packs, size_t count)
{
    unsigned long long sum = 0;
    for (size_t i = thread_number(); i < count; i += size_t(gridDim.x) * BLOCK) {
        Pack<Word, N> pack = packs[i];
        UNROLL
        for (int j = 0; j < N; j++)
            sum += hash_word(pack.at[j], i * N + j);
    }
    sum = across_lanes(sum, Sum());
    if (lane() == 0)
        atomicAdd(total, sum);
}

void cuda_checksum(Device *device, uint64_t *host, Tensor x)
{
    Tensor total = tensor_place(tensor_shape(BYTES, 1, sizeof *host), gpu_of(device).workspace, 0);
    size_t bytes = tensor_bytes(x);
    cuda_zero(device, total);
    if (is_aligned(x.data) && bytes % 16 == 0)
        launch(device, sum_hashes<uint64_t, 2>, summing_grid(bytes / 16), total.data, x.data,
               bytes / 16);
    else
        launch(device, sum_hashes<uint8_t, 1>, summing_grid(bytes), total.data, x.data, bytes);
    cuda_download(device, host, total);
}

template <int N> __global__ void sum_squares(double *parts, const float *x, size_t size)
{
    double sum = 0;
    for (size_t at = thread_number() * N; at < size; at += size_t(gridDim.x) * BLOCK * N) {
        Floats<N> values = load<N>(x + at);
        float squares = 0;
        UNROLL
        for (float value : values.at)
            squares = fmaf(value, value, squares);
        sum += squares;
    }
    sum = across_block(sum, Sum(), static_cast<double *>(shared_memory()));
    if (threadIdx.x == 0)
        parts[blockIdx.x] = sum;
}

static __global__ void add_parts(double *total, const double *parts, size_t count)
{
    double sum = 0;
    for (size_t i = threadIdx.x; i < count; i += WARP)
        sum += parts[i];
    sum = across_lanes(sum, Sum());
    if (threadIdx.x == 0)
        *total += sum;
}

void cuda_add_squares(Device *device, Tensor total, Tensor x)
{
    assert(x.dtype == F32);
    void *parts = gpu_of(device).workspace;
    with_vectors(buffers_hold_vectors({x}), [&](auto n) {
        Grid grid = summing_grid(x.size / n);
        launch(device, sum_squares<decltype(n)::value>, grid, parts, x.data, x.size);
        launch(device, add_parts, {1, WARP}, total.data, parts, grid.blocks);
    });
}
