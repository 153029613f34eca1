/* The driver's calls that keep addresses apart from the memory behind them. None of them waits for
 * stream work. */
#include <cuda.h>

#include <map>

#include "tests/emulator/machine.h"
#include "tests/emulator/regions.h"

using namespace emulator;

constexpr size_t GRANULE = 2 << 20;

static std::map<CUdeviceptr, size_t> reservations;
static std::map<CUmemGenericAllocationHandle, std::shared_ptr<Backing>> handles;

static char *pointer(CUdeviceptr address)
{
    return __builtin_bit_cast(char *, address);
}

static bool is_gpu(CUmemLocation location)
{
    return location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id >= 0 &&
           location.id < machine().gpus;
}

static bool is_valid(const CUmemAllocationProp *properties)
{
    return properties->type == CU_MEM_ALLOCATION_TYPE_PINNED && is_gpu(properties->location);
}

static bool is_unmapped(CUdeviceptr address, size_t bytes)
{
    for (size_t offset = 0; offset < bytes; offset += GRANULE)
        if (find_region(pointer(address + offset), 1))
            return false;
    return true;
}

/* Calls `visit` on each mapping, if the range is made of whole ones. */
template <typename Visit> static CUresult for_mappings(CUdeviceptr first, size_t bytes, Visit visit)
{
    for (bool checked : {false, true})
        for (CUdeviceptr address = first; address < first + bytes;) {
            Region *region = find_region(pointer(address), 1);
            if (!region || region->kind != Region::MAPPED || region->data != pointer(address) ||
                address + region->bytes > first + bytes)
                return CUDA_ERROR_INVALID_VALUE;
            address += region->bytes;
            if (checked)
                visit(*region);
        }
    return bytes ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetAllocationGranularity(size_t *out, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags)
{
    if (!is_valid(properties))
        return CUDA_ERROR_INVALID_VALUE;
    *out = GRANULE;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *out, size_t bytes, size_t alignment, CUdeviceptr,
                             unsigned long long flags)
{
    if (!bytes || bytes % GRANULE || (alignment & (alignment - 1)) || flags)
        return CUDA_ERROR_INVALID_VALUE;
    *out = reinterpret_cast<CUdeviceptr>(reserve_addresses(bytes, max(alignment, GRANULE)));
    reservations[*out] = bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes)
{
    auto found = reservations.find(address);
    if (found == reservations.end() || found->second != bytes || !is_unmapped(address, bytes))
        return CUDA_ERROR_INVALID_VALUE;
    reservations.erase(found);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    static CUmemGenericAllocationHandle last_handle;
    if (!bytes || bytes % GRANULE || flags || !is_valid(properties))
        return CUDA_ERROR_INVALID_VALUE;
    std::shared_ptr<Backing> backing = create_backing(properties->location.id, bytes);
    if (!backing)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *out = ++last_handle;
    handles[*out] = backing;
    return CUDA_SUCCESS;
}

/* The memory stays until it is unmapped too. */
CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    return handles.erase(handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    auto found = handles.find(handle);
    auto after = reservations.upper_bound(address);
    bool reserved = after != reservations.begin() &&
                    address + bytes <= std::prev(after)->first + std::prev(after)->second;
    if (found == handles.end() || bytes != found->second->bytes || address % GRANULE || offset ||
        flags || !reserved || !is_unmapped(address, bytes))
        return CUDA_ERROR_INVALID_VALUE;
    add_region({Region::MAPPED, pointer(address), bytes, 0, found->second}, found->second->file);
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes)
{
    return for_mappings(address, bytes, remove_region);
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access,
                        size_t count)
{
    if (count != 1 || !is_gpu(access->location))
        return CUDA_ERROR_INVALID_VALUE;
    unsigned gpu = 1U << access->location.id;
    return for_mappings(address, bytes, [&](Region &region) {
        region.gpus = access->flags ? region.gpus | gpu : region.gpus & ~gpu;
    });
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **function, unsigned version,
                                             unsigned long long flags,
                                             cudaDriverEntryPointQueryResult *result)
{
#define ENTRY(name)                             \
    {                                           \
#name, reinterpret_cast < void *>(name) \
    }
    static const std::pair<const char *, void *> entries[] = {ENTRY(cuMemGetAllocationGranularity),
                                                              ENTRY(cuMemAddressReserve),
                                                              ENTRY(cuMemAddressFree),
                                                              ENTRY(cuMemCreate),
                                                              ENTRY(cuMemRelease),
                                                              ENTRY(cuMemMap),
                                                              ENTRY(cuMemUnmap),
                                                              ENTRY(cuMemSetAccess)};
    constexpr unsigned INTRODUCED = 10020;
    if (flags != cudaEnableDefault || version > unsigned(machine().driver))
        return report(cudaErrorInvalidValue);
    cudaDriverEntryPointQueryResult found = cudaDriverEntryPointSymbolNotFound;
    *function = nullptr;
    for (const auto &[name, address] : entries)
        if (!strcmp(name, symbol)) {
            bool exists = version >= INTRODUCED;
            found = exists ? cudaDriverEntryPointSuccess : cudaDriverEntryPointVersionNotSufficent;
            *function = exists ? address : nullptr;
        }
    if (result)
        *result = found;
    return cudaSuccess;
}
