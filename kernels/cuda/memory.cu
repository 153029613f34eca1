/* A GPU's memory. A device that may sleep maps its large allocations by hand, so that it can give
 * their memory back while tensors and recordings keep their addresses. */
#include <cuda.h>

#include <algorithm>

#include "kernels/cuda/entries.cuh"

static const size_t SMALLEST_REGION = 64 << 10;

/* Through the runtime, so that the module loads, and can say what is wrong, without a driver. */
#define DRIVER(name) driver_function<decltype(&(name))>(#name)

template <typename Function> static Function driver_function(const char *name)
{
    const unsigned version = 12000;
    void *function = nullptr;
    cudaGetDriverEntryPointByVersion(name, &function, version, cudaEnableDefault, nullptr);
    assert(function);
    return reinterpret_cast<Function>(function);
}

/* The runtime numbers its errors as the driver does. */
static cudaError_t as_runtime_error(CUresult result)
{
    return static_cast<cudaError_t>(result);
}

static CUmemAllocationProp memory_of(const Device *device)
{
    CUmemAllocationProp memory = {};
    memory.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    memory.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    memory.location.id = device->gpu;
    return memory;
}

static CUdeviceptr address_of(const Region &region)
{
    return reinterpret_cast<CUdeviceptr>(region.data);
}

static cudaError_t map(const Device *device, Region &region)
{
    CUmemAllocationProp memory = memory_of(device);
    CUmemGenericAllocationHandle handle;
    CUresult result = DRIVER(cuMemCreate)(&handle, region.bytes, &memory, 0);
    if (result)
        return as_runtime_error(result);
    result = DRIVER(cuMemMap)(address_of(region), region.bytes, 0, handle, 0);
    DRIVER(cuMemRelease)(handle); /* The mapping now holds the memory. */
    region.mapped = result == CUDA_SUCCESS;
    CUmemAccessDesc access = {memory.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return as_runtime_error(
        result ? result : DRIVER(cuMemSetAccess)(address_of(region), region.bytes, &access, 1));
}

static void unmap(Region &region)
{
    if (region.mapped)
        DRIVER(cuMemUnmap)(address_of(region), region.bytes);
    region.mapped = false;
}

static void destroy(Region &region)
{
    unmap(region);
    if (region.data)
        DRIVER(cuMemAddressFree)(address_of(region), region.bytes);
    cudaFreeHost(region.host_copy);
}

static cudaError_t reserve_and_map(const Device *device, Region &region)
{
    CUmemAllocationProp memory = memory_of(device);
    size_t granularity = 1;
    CUdeviceptr address = 0;
    CUresult result = DRIVER(cuMemGetAllocationGranularity)(&granularity, &memory,
                                                            CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    region.bytes = ROUND_UP(region.bytes, granularity);
    if (!result)
        result = DRIVER(cuMemAddressReserve)(&address, region.bytes, 0, 0, 0);
    region.data = reinterpret_cast<void *>(address); // NOLINT(performance-no-int-to-ptr)
    return result ? as_runtime_error(result) : map(device, region);
}

/* A refused allocation leaves the GPU usable, so it is not kept as its failure. */
static Status refusal(const Device *device, cudaError_t result, Error *err)
{
    cudaGetLastError();
    size_t spare = 0, total = 0;
    if (result != cudaErrorMemoryAllocation || cudaMemGetInfo(&spare, &total) != cudaSuccess)
        return failure(err, "GPU %d: %s", device->gpu, cudaGetErrorString(result));
    return failure(err, "GPU %d is out of memory, with %.2f of its %.2f GB free", device->gpu,
                   double(spare) / 1e9, double(total) / 1e9);
}

static Status allocate_region(Device *device, Region &region, bool scratch, Error *err)
{
    if (cudaError_t result = reserve_and_map(device, region))
        return refusal(device, result, err);
    if (scratch || cudaMallocHost(&region.host_copy, region.bytes) == cudaSuccess)
        return OK;
    cudaGetLastError();
    return failure(err, "the host has no memory left to offload to");
}

Status cuda_allocate(Device *device, void **out, size_t bytes, bool scratch, Error *err)
{
    Gpu &gpu = gpu_of(device);
    if (device->may_sleep && bytes >= SMALLEST_REGION) {
        Region region = {nullptr, bytes};
        if (allocate_region(device, region, scratch, err)) {
            destroy(region);
            return FAILED;
        }
        gpu.regions.push_back(region);
        *out = region.data;
        bytes = region.bytes; /* Sleep copies all of it. */
    } else if (cudaError_t result = cudaMalloc(out, bytes)) {
        return refusal(device, result, err);
    }
    check(gpu, cudaMemsetAsync(*out, 0, bytes, gpu.stream), "clearing memory");
    return OK;
}

void cuda_release(Device *device, void *data, size_t /* bytes */)
{
    Gpu &gpu = gpu_of(device);
    synchronize(gpu);
    auto region = std::find_if(gpu.regions.begin(), gpu.regions.end(),
                               [&](const Region &r) { return r.data == data; });
    if (region == gpu.regions.end()) {
        cudaFree(data);
        return;
    }
    destroy(*region);
    gpu.regions.erase(region);
}

static Status fall_asleep(Device *device, Error *err)
{
    Gpu &gpu = gpu_of(device);
    for (const Region &r : gpu.regions)
        if (r.mapped && r.host_copy)
            check(gpu,
                  cudaMemcpyAsync(r.host_copy, r.data, r.bytes, cudaMemcpyDeviceToHost, gpu.stream),
                  "offloading");
    TRY(cuda_finish(device, err));
    for (Region &region : gpu.regions)
        unmap(region);
    return OK;
}

static Status wake(Device *device, Error *err)
{
    Gpu &gpu = gpu_of(device);
    for (Region &r : gpu.regions) {
        if (r.mapped)
            continue;
        if (cudaError_t result = map(device, r))
            return refusal(device, result, err);
        if (r.host_copy)
            check(gpu,
                  cudaMemcpyAsync(r.data, r.host_copy, r.bytes, cudaMemcpyHostToDevice, gpu.stream),
                  "undoing an offload");
    }
    return OK;
}

Status cuda_set_asleep(Device *device, bool asleep, Error *err)
{
    return asleep ? fall_asleep(device, err) : wake(device, err);
}
