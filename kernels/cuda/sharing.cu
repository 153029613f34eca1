/* Memory that another process maps, by CUDA IPC. An address is the owner's GPU, a colon and the
 * handle in hexadecimal. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/entries.cuh"

/* What SharedMemory.handle holds in the process that allocated it. Elsewhere it is the GPU that
 * the mapping was opened on. */
static const int OWNED = -1;

static void write_address(SharedAddress *out, int gpu, const cudaIpcMemHandle_t &handle)
{
    size_t at = size_t(snprintf(out->text, sizeof out->text, "%d:", gpu));
    for (char byte : handle.reserved)
        at += size_t(snprintf(out->text + at, sizeof out->text - at, "%02x", uint8_t(byte)));
}

static bool read_address(const SharedAddress *address, int *gpu, cudaIpcMemHandle_t *handle)
{
    char *at;
    *gpu = int(strtol(address->text, &at, 10));
    if (*at++ != ':' || strspn(at, "0123456789abcdef") != 2 * sizeof handle->reserved)
        return false;
    for (char &byte : handle->reserved) {
        const char digits[] = {at[0], at[1], 0};
        byte = char(strtol(digits, nullptr, 16));
        at += 2;
    }
    return true;
}

Status cuda_share(Device *device, SharedMemory *out, size_t bytes, Error *err)
{
    Device awake = *device;
    awake.may_sleep = false;
    *out = {nullptr, bytes, OWNED};
    TRY(cuda_allocate(&awake, &out->data, bytes, false, err));
    cudaIpcMemHandle_t handle;
    if (cudaError_t result = cudaIpcGetMemHandle(&handle, out->data)) {
        cuda_detach(device, out);
        return failure(err, "GPU %d cannot share memory by CUDA IPC: %s", device->gpu,
                       cudaGetErrorString(result));
    }
    write_address(&out->address, device->gpu, handle);
    return OK;
}

Status cuda_attach(Device *device, SharedMemory *out, const SharedAddress *address, size_t bytes,
                   Error *err)
{
    int owner, reachable = 1;
    cudaIpcMemHandle_t handle;
    if (!read_address(address, &owner, &handle))
        return failure(err, "%s is no address of GPU memory", address->text);
    cudaError_t result = cudaSuccess;
    if (owner != device->gpu)
        result = cudaDeviceCanAccessPeer(&reachable, device->gpu, owner);
    /* Without peer access it can be opened only on its own GPU; copies then pass through the host.
     */
    *out = {nullptr, bytes, reachable ? device->gpu : owner, *address};
    if (!result)
        result = cudaSetDevice(out->handle);
    if (!result)
        result = cudaIpcOpenMemHandle(&out->data, handle, cudaIpcMemLazyEnablePeerAccess);
    if (!result)
        return OK;
    *out = {};
    cudaGetLastError();
    return failure(err, "cannot map the memory that GPU %d shares by CUDA IPC: %s", owner,
                   cudaGetErrorString(result));
}

void cuda_detach(Device *device, SharedMemory *memory)
{
    if (memory->data && memory->handle == OWNED) {
        cuda_release(device, memory->data, memory->bytes);
    } else if (memory->data) {
        synchronize(gpu_of(device));
        cudaSetDevice(memory->handle);
        cudaIpcCloseMemHandle(memory->data);
    }
    *memory = {};
}
