#include "tests/emulator/machine.h"

#include <stdio.h>
#include <stdlib.h>

#include <string>
#include <utility>

#include "tests/emulator/faults.h"
#include "tests/emulator/ledger.h"

namespace emulator
{

static thread_local cudaError_t last_error;
static thread_local int chosen_gpu;

static long setting(const char *name, long usual, long most)
{
    const char *text = getenv((std::string("TROUPE_EMULATOR_") + name).c_str());
    if (!text)
        return usual;
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < 0 || value > most)
        fault("TROUPE_EMULATOR_%s must be a whole number from 0 to %ld", name, most);
    return value;
}

const Machine &machine()
{
    static const Machine described = {
        int(setting("GPUS", 1, MOST_GPUS)),
        size_t(setting("MEMORY", 24L << 30, 1L << 40)),
        size_t(setting("CONTEXT", 300L << 20, 1L << 40)),
        int(setting("CAPABILITY", 86, 999)),
        int(setting("DRIVER", CUDART_VERSION, 99999)),
        setting("PEER_ACCESS", 1, 1) != 0,
        getenv("TROUPE_EMULATOR_LEDGER"),
    };
    return described;
}

bool threads_are_reversed()
{
    return setting("REVERSED", 0, 1);
}

cudaError_t report(cudaError_t error)
{
    if (error)
        last_error = error;
    return error;
}

int current_gpu()
{
    return chosen_gpu;
}

static cudaError_t check_gpu(int gpu)
{
    /* A runtime works with any driver of its own major version or a later one. */
    if (machine().driver / 1000 < CUDART_VERSION / 1000)
        return cudaErrorInsufficientDriver;
    if (!machine().gpus)
        return cudaErrorNoDevice;
    return gpu >= 0 && gpu < machine().gpus ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t enter_context()
{
    static bool entered[MOST_GPUS];
    RETURN_IF_FAILED(check_gpu(chosen_gpu));
    if (!entered[chosen_gpu] && !take_bytes(chosen_gpu, machine().context))
        return report(cudaErrorMemoryAllocation);
    entered[chosen_gpu] = true;
    return cudaSuccess;
}

} // namespace emulator

using namespace emulator;

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorInvalidValue: return "invalid argument";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorInsufficientDriver: return "the driver is older than the runtime";
    case cudaErrorNoDevice: return "no device";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorDeviceUninitialized: return "invalid device context";
    case cudaErrorNoKernelImageForDevice: return "no kernel image for this device";
    case cudaErrorPeerAccessUnsupported: return "no peer access between these devices";
    case cudaErrorInvalidResourceHandle: return "invalid resource handle";
    case cudaErrorIllegalState: return "not allowed in this state";
    case cudaErrorStreamCaptureUnsupported: return "not allowed while a stream is capturing";
    case cudaErrorStreamCaptureInvalidated: return "an earlier error spoiled the capture";
    default: return "unknown error";
    }
}

cudaError_t cudaGetLastError()
{
    return std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaDriverGetVersion(int *version)
{
    *version = machine().driver;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version)
{
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    RETURN_IF_FAILED(check_gpu(0));
    *count = machine().gpus;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int gpu)
{
    RETURN_IF_FAILED(check_gpu(gpu));
    *properties = {"Emulated GPU",
                   machine().memory,
                   DEFAULT_SHARED_BYTES,
                   MOST_SHARED_BYTES,
                   machine().capability / 10,
                   machine().capability % 10,
                   4};
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu)
{
    RETURN_IF_FAILED(check_gpu(gpu));
    chosen_gpu = gpu;
    return enter_context();
}

cudaError_t cudaGetDevice(int *gpu)
{
    RETURN_IF_FAILED(check_gpu(chosen_gpu));
    *gpu = chosen_gpu;
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int gpu, int peer)
{
    RETURN_IF_FAILED(check_gpu(gpu));
    RETURN_IF_FAILED(check_gpu(peer));
    *can = gpu != peer && machine().peer_access;
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
    RETURN_IF_FAILED(enter_context());
    *total = machine().memory;
    *available = *total - bytes_in_use(chosen_gpu);
    return cudaSuccess;
}
