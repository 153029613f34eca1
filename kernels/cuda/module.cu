/* The module's table, a GPU's life, and its recordings, which are CUDA graphs. */
#include <stdio.h>

#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/products.cuh"

Gpu &gpu_of(Device *device)
{
    Gpu &gpu = *static_cast<Gpu *>(device->workspace);
    int current = -1;
    if (cudaGetDevice(&current) != cudaSuccess || current != device->gpu)
        check(gpu, cudaSetDevice(device->gpu), "opening it");
    return gpu;
}

bool check(Gpu &gpu, cudaError_t result, const char *doing)
{
    if (result != cudaSuccess && !gpu.failed) {
        gpu.failed = true;
        error_set(&gpu.failure, "%s while %s%s", cudaGetErrorString(result), doing,
                  result == cudaErrorMemoryAllocation
                      ? "; stop other programs on it, or give the role other `devices`"
                      : "; `troupe doctor` checks the GPU and its kernels");
    }
    return !gpu.failed;
}

bool synchronize(Gpu &gpu)
{
    gpu.staged = 0;
    return gpu.stream && check(gpu, cudaStreamSynchronize(gpu.stream), "running kernels");
}

Status cuda_finish(Device *device, Error *err)
{
    Gpu &gpu = gpu_of(device);
    return synchronize(gpu) ? OK : failure(err, "GPU %d: %s", device->gpu, gpu.failure.message);
}

static __global__ void do_nothing()
{
}

static Status start(Device *device, Error *err)
{
    cudaDeviceProp properties;
    cudaError_t result = cudaGetDeviceProperties(&properties, device->gpu);
    if (result != cudaSuccess)
        return bad_input(err, "GPU %d: %s", device->gpu, cudaGetErrorString(result));
    if (properties.major < OLDEST_GPU_MAJOR)
        return bad_input(
            err,
            "GPU %d (%s) has compute capability %d.%d, and 8.0 (A100, RTX 30) or newer "
            "is needed; set device=cpu",
            device->gpu, properties.name, properties.major, properties.minor);
    device->workspace = new Gpu{};
    Gpu &gpu = gpu_of(device);
    for (cudaStream_t *stream : {&gpu.stream, &gpu.recorder})
        check(gpu, cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking), "opening it");
    gpu.launches = gpu.stream;
    gpu.starts_early = can_start_early(do_nothing);
    if (check(gpu, cudaMalloc(&gpu.workspace, WORKSPACE_BYTES), "opening it"))
        check(gpu, cudaMemsetAsync(gpu.workspace, 0, WORKSPACE_BYTES, gpu.stream), "opening it");
    if (check(gpu, cudaMallocHost(reinterpret_cast<void **>(&gpu.staging), STAGING_BYTES),
              "pinning host memory"))
        gpu.products = products_create(gpu);
    return cuda_finish(device, err);
}

static void stop(Device *device)
{
    if (!device->workspace)
        return;
    Gpu &gpu = gpu_of(device);
    synchronize(gpu);
    products_destroy(gpu.products);
    cudaFreeHost(gpu.staging);
    cudaFree(gpu.workspace);
    for (cudaStream_t stream : {gpu.stream, gpu.recorder})
        if (stream)
            cudaStreamDestroy(stream);
    delete &gpu;
}

/* Kernels go to a stream of their own, so that uploads on the usual one are not captured. */
static void begin_recording(Device *device)
{
    Gpu &gpu = gpu_of(device);
    check(gpu, cudaStreamBeginCapture(gpu.recorder, cudaStreamCaptureModeRelaxed), "recording");
    gpu.launches = gpu.recorder;
}

static Recording *end_recording(Device *device)
{
    Gpu &gpu = gpu_of(device);
    gpu.launches = gpu.stream;
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t runnable = nullptr;
    if (check(gpu, cudaStreamEndCapture(gpu.recorder, &graph), "recording"))
        check(gpu, cudaGraphInstantiate(&runnable, graph, 0), "building a graph");
    if (graph)
        cudaGraphDestroy(graph);
    return reinterpret_cast<Recording *>(runnable);
}

static void replay(Device *device, Recording *recording)
{
    Gpu &gpu = gpu_of(device);
    if (!gpu.failed)
        check(gpu, cudaGraphLaunch(reinterpret_cast<cudaGraphExec_t>(recording), gpu.stream),
              "launching a graph");
}

static void forget(Device *device, Recording *recording)
{
    synchronize(gpu_of(device));
    cudaGraphExecDestroy(reinterpret_cast<cudaGraphExec_t>(recording));
}

static Status list_gpus(GpuList *out, Error *err)
{
    cudaDriverGetVersion(&out->driver);
    out->runtime = CUDART_VERSION;
    out->cublas = int(cublasLtGetVersion());
    int count = 0;
    cudaError_t result = cudaGetDeviceCount(&count);
    if (result == cudaErrorInsufficientDriver)
        return bad_input(err,
                         "the NVIDIA driver supports CUDA %d.%d, and this build needs %d.0; update "
                         "the driver, or build with an older toolkit",
                         out->driver / 1000, out->driver % 1000 / 10, out->runtime / 1000);
    if (result == cudaErrorNoDevice)
        return OK;
    for (int i = 0; i < MIN(count, MAX_GPUS) && result == cudaSuccess; i++) {
        cudaDeviceProp properties = {};
        result = cudaGetDeviceProperties(&properties, i);
        out->gpus[i] = {"", properties.totalGlobalMem, properties.major, properties.minor};
        snprintf(out->gpus[i].name, sizeof out->gpus[i].name, "%s", properties.name);
    }
    if (result != cudaSuccess)
        return bad_input(err, "CUDA cannot start: %s; check `nvidia-smi`",
                         cudaGetErrorString(result));
    out->count = MIN(count, MAX_GPUS);
    return OK;
}

static Kernels make_table() noexcept
{
    Kernels k = {};
    cuda_fill_sizes(&k);
    k.start = start;
    k.stop = stop;
    k.begin_recording = begin_recording;
    k.end_recording = end_recording;
    k.replay = replay;
    k.forget = forget;
    k.finish = cuda_finish;
    k.set_asleep = cuda_set_asleep;
    k.allocate = cuda_allocate;
    k.release = cuda_release;
    k.share = cuda_share;
    k.attach = cuda_attach;
    k.detach = cuda_detach;
    k.upload = cuda_upload;
    k.download = cuda_download;
    k.import_rows = cuda_import_rows;
    k.export_rows = cuda_export_rows;
    k.checksum = cuda_checksum;
    k.zero = cuda_zero;
    k.copy = cuda_copy;
    k.copy_columns = cuda_copy_columns;
    k.add = cuda_add;
    k.multiply = cuda_multiply;
    k.gather = cuda_gather;
    k.gather_backward = cuda_gather_backward;
    k.prepare_linear = cuda_prepare_linear;
    k.linear = cuda_linear;
    k.linear_backward = cuda_linear_backward;
    k.norm = cuda_norm;
    k.norm_backward = cuda_norm_backward;
    k.activate = cuda_activate;
    k.activate_backward = cuda_activate_backward;
    k.rotary_angles = cuda_rotary_angles;
    k.rotate = cuda_rotate;
    k.attention = cuda_attention;
    k.attention_backward = cuda_attention_backward;
    k.logprobs = cuda_logprobs;
    k.logprobs_backward = cuda_logprobs_backward;
    k.sample = cuda_sample;
    k.dropout = cuda_dropout;
    k.top_k = cuda_top_k;
    k.soft_dots = cuda_soft_dots;
    k.add_soft_gradient = cuda_add_soft_gradient;
    k.route = cuda_route;
    k.route_backward = cuda_route_backward;
    k.mix = cuda_mix;
    k.mix_backward = cuda_mix_backward;
    k.add_squares = cuda_add_squares;
    k.adamw = cuda_adamw;
    k.sgd = cuda_sgd;
    return k;
}

static const Kernels cuda_table = make_table();

extern "C" __attribute__((visibility("default"))) const CudaModule troupe_cuda_module = {
    sizeof(Kernels), TROUPE_VERSION, &cuda_table, list_gpus, &cuda_side_streams, NCCL_MODULE};
