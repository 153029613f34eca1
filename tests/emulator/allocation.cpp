/* The runtime's allocations, and sharing them between processes. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/emulator/faults.h"
#include "tests/emulator/ledger.h"
#include "tests/emulator/machine.h"
#include "tests/emulator/regions.h"
#include "tests/emulator/stream.h"

using namespace emulator;

constexpr size_t ALIGNMENT = 256;

struct Export {
    pid_t process;
    int file, gpu;
    ino_t inode; /* Tells whether the allocation is still the same. */
    size_t bytes;
};

static size_t whole_pages(size_t bytes)
{
    return bytes > SIZE_MAX - PAGE ? SIZE_MAX : (bytes + PAGE - 1) & -PAGE;
}

/* As close to the guard after it as its alignment allows. */
static char *place_allocation(size_t bytes)
{
    return reserve_addresses(whole_pages(bytes), PAGE) +
           ((whole_pages(bytes) - bytes) & -ALIGNMENT);
}

static cudaError_t begin_call()
{
    RETURN_IF_FAILED(enter_context());
    return refuse_during_capture();
}

/* Like the real calls, it first waits for all work. */
static cudaError_t release(void *data, Region::Kind kind)
{
    RETURN_IF_FAILED(begin_call());
    if (!data && kind != Region::IMPORTED)
        return cudaSuccess;
    const Region *region = find_region(data);
    if (!region || region->data != data || region->kind != kind)
        return report(cudaErrorInvalidValue);
    synchronize_all_streams();
    remove_region(*region);
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **out, size_t bytes)
{
    RETURN_IF_FAILED(begin_call());
    *out = nullptr;
    if (!bytes)
        return cudaSuccess;
    std::shared_ptr<Backing> backing = create_backing(current_gpu(), whole_pages(bytes));
    if (!backing)
        return report(cudaErrorMemoryAllocation);
    char *data = place_allocation(bytes);
    add_region({Region::ALLOCATED, data, bytes, 1U << current_gpu(), backing}, backing->file);
    *out = data;
    return cudaSuccess;
}

cudaError_t cudaFree(void *data)
{
    return release(data, Region::ALLOCATED);
}

cudaError_t cudaMallocHost(void **out, size_t bytes)
{
    RETURN_IF_FAILED(begin_call());
    count(ALLOCATIONS);
    *out = nullptr;
    if (!bytes)
        return cudaSuccess;
    void *data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return report(cudaErrorMemoryAllocation);
    poison(data, bytes);
    add_region({Region::PINNED, static_cast<char *>(data), bytes, ~0U}, -1);
    *out = data;
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *data)
{
    return release(data, Region::PINNED);
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *data)
{
    RETURN_IF_FAILED(enter_context());
    const Region *region = find_region(data);
    struct stat file;
    if (!region || region->data != data || region->kind != Region::ALLOCATED ||
        fstat(region->backing->file, &file))
        return report(cudaErrorInvalidValue);
    Export exported = {getpid(), region->backing->file, region->backing->gpu, file.st_ino,
                       region->bytes};
    /* Real handles hold any bytes, so this one must not pass for text either. */
    memset(handle, 0xFF, sizeof *handle);
    memcpy(handle->reserved, &exported, sizeof exported);
    return cudaSuccess;
}

cudaError_t cudaIpcOpenMemHandle(void **out, cudaIpcMemHandle_t handle, unsigned flags)
{
    RETURN_IF_FAILED(begin_call());
    Export exported;
    memcpy(&exported, handle.reserved, sizeof exported);
    if (flags != cudaIpcMemLazyEnablePeerAccess || handle.reserved[63] != char(0xFF))
        return report(cudaErrorInvalidValue);
    if (exported.process == getpid())
        return report(cudaErrorDeviceUninitialized);
    if (exported.gpu != current_gpu() && !machine().peer_access)
        return report(cudaErrorPeerAccessUnsupported);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", exported.process, exported.file);
    struct stat status;
    int file = stat(path, &status) || status.st_ino != exported.inode ? -1 : open(path, O_RDWR);
    if (file < 0)
        return report(cudaErrorInvalidResourceHandle);
    char *data = place_allocation(exported.bytes);
    add_region({Region::IMPORTED, data, exported.bytes, 1U << current_gpu()}, file);
    close(file);
    *out = data;
    return cudaSuccess;
}

cudaError_t cudaIpcCloseMemHandle(void *data)
{
    return release(data, Region::IMPORTED);
}
