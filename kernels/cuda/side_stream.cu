/* The stream that NCCL's transfers run on, and the events that order it with the kernels'. */
#include "kernels/cuda/entries.cuh"

constexpr int EVENTS = 128; /* And so the most transfers under way. */

struct SideStream {
    Device *device;
    cudaStream_t stream;
    cudaEvent_t launched, ends[EVENTS];
    int64_t begun;
    /* Pinned, and written by the GPU. A thread that asked CUDA instead could be held up by one that
     * is stuck in a call behind a dead collective. */
    int64_t *ended;
};

static __global__ void count_ended(int64_t *ended, int64_t transfer)
{
    *ended = transfer;
}

static int64_t ended(const SideStream *side)
{
    return side->ended ? __atomic_load_n(side->ended, __ATOMIC_RELAXED) : 0;
}

static SideStream *open_side(Device *device)
{
    const char *doing = "opening a stream for transfers";
    Gpu &gpu = gpu_of(device);
    auto *side = new SideStream{device};
    /* Else a transfer would get no room on the GPU while kernels are queued. */
    int lowest = 0, highest = 0;
    check(gpu, cudaDeviceGetStreamPriorityRange(&lowest, &highest), doing);
    check(gpu, cudaStreamCreateWithPriority(&side->stream, cudaStreamNonBlocking, highest), doing);
    check(gpu, cudaEventCreateWithFlags(&side->launched, cudaEventDisableTiming), doing);
    for (cudaEvent_t &event : side->ends)
        check(gpu, cudaEventCreateWithFlags(&event, cudaEventDisableTiming), doing);
    if (check(gpu, cudaMallocHost(&side->ended, sizeof *side->ended), doing))
        *side->ended = 0;
    return side;
}

static void synchronize_side(SideStream *side)
{
    if (side->stream)
        check(gpu_of(side->device), cudaStreamSynchronize(side->stream), "running transfers");
}

static void close_side(SideStream *side)
{
    synchronize_side(side);
    for (cudaEvent_t event : side->ends)
        if (event)
            cudaEventDestroy(event);
    if (side->launched)
        cudaEventDestroy(side->launched);
    if (side->stream)
        cudaStreamDestroy(side->stream);
    cudaFreeHost(side->ended);
    delete side;
}

static void *begin(SideStream *side)
{
    const char *doing = "starting a transfer";
    Gpu &gpu = gpu_of(side->device);
    /* NCCL cannot abort while a graph holds one of its collectives. */
    assert(gpu.launches == gpu.stream && !side->device->replaying);
    int64_t next = side->begun + 1;
    if (!gpu.failed && ended(side) < next - EVENTS)
        check(gpu, cudaEventSynchronize(side->ends[next % EVENTS]), doing);
    if (!gpu.failed && check(gpu, cudaEventRecord(side->launched, gpu.stream), doing))
        check(gpu, cudaStreamWaitEvent(side->stream, side->launched, 0), doing);
    return gpu.failed ? nullptr : side->stream;
}

static int64_t end(SideStream *side)
{
    const char *doing = "starting a transfer";
    Gpu &gpu = gpu_of(side->device);
    int64_t transfer = ++side->begun;
    START_KERNEL(count_ended, 1U, 1U, 0, side->stream, false, side->ended, transfer);
    check(gpu, cudaGetLastError(), doing);
    check(gpu, cudaEventRecord(side->ends[transfer % EVENTS], side->stream), doing);
    return transfer;
}

/* A transfer whose event serves a later one has ended. */
static void hold_kernels(SideStream *side, int64_t transfer)
{
    Gpu &gpu = gpu_of(side->device);
    if (!gpu.failed && transfer > 0 && transfer > side->begun - EVENTS)
        check(gpu, cudaStreamWaitEvent(gpu.stream, side->ends[transfer % EVENTS], 0),
              "waiting for a transfer");
}

const SideStreams cuda_side_streams = {open_side,    close_side,       begin, end,
                                       hold_kernels, synchronize_side, ended};
