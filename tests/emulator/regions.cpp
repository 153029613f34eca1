#include "tests/emulator/regions.h"

#include <sys/mman.h>
#include <unistd.h>

#include <map>

#include "tests/emulator/faults.h"
#include "tests/emulator/ledger.h"

namespace emulator
{

constexpr size_t ADDRESS_SPACE = size_t(1) << 40, GUARD = 1 << 20, MARGIN = 256;

static std::map<const char *, Region> regions;
static char *first_address, *next_address;

Backing::~Backing()
{
    close(file);
    return_bytes(gpu, bytes);
}

std::shared_ptr<Backing> create_backing(int gpu, size_t bytes)
{
    count(ALLOCATIONS);
    if (!take_bytes(gpu, bytes))
        return nullptr;
    int file = memfd_create("emulated GPU", MFD_CLOEXEC);
    static uint64_t chunk[8192];
    poison(chunk, sizeof chunk);
    for (size_t done = 0; done < bytes; done += sizeof chunk)
        if (write(file, chunk, std::min(sizeof chunk, bytes - done)) < 0)
            fault("the host cannot hold %zu more bytes of device memory: %m", bytes);
    return std::shared_ptr<Backing>(new Backing{gpu, file, bytes});
}

static char *map_nothing(char *address, size_t bytes)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
    void *mapped = mmap(address, bytes, PROT_NONE, flags, -1, 0);
    if (mapped == MAP_FAILED)
        fault("cannot reserve addresses: %m");
    return static_cast<char *>(mapped);
}

char *reserve_addresses(size_t bytes, size_t alignment)
{
    if (!first_address)
        first_address = next_address = map_nothing(nullptr, ADDRESS_SPACE);
    char *start = next_address + GUARD;
    start += -reinterpret_cast<uintptr_t>(start) % alignment;
    next_address = start + bytes + GUARD;
    if (!is_device_address(next_address))
        fault("out of addresses");
    return start;
}

bool is_device_address(const void *address)
{
    return first_address && address >= first_address && address < first_address + ADDRESS_SPACE;
}

static char *first_page(const Region &region)
{
    return region.data - reinterpret_cast<uintptr_t>(region.data) % PAGE;
}

static size_t page_bytes(const Region &region)
{
    return (region.data + region.bytes - first_page(region) + PAGE - 1) & -PAGE;
}

void add_region(const Region &region, int file)
{
    explain_bad_accesses();
    if (region.kind != Region::PINNED && mmap(first_page(region), page_bytes(region), PROT_NONE,
                                              MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED)
        fault("cannot map device memory: %m");
    regions[region.data] = region;
}

void remove_region(const Region &region)
{
    map_nothing(first_page(region), page_bytes(region));
    regions.erase(regions.find(region.data));
}

Region *find_region(const void *address, size_t bytes)
{
    const char *first = static_cast<const char *>(address);
    auto after = regions.upper_bound(first);
    if (after == regions.begin())
        return nullptr;
    Region &region = std::prev(after)->second;
    return first + bytes <= region.data + region.bytes ? &region : nullptr;
}

const Region *nearest_region(const void *address)
{
    for (const auto &[data, region] : regions)
        if (address >= data - GUARD && address < data + region.bytes + GUARD)
            return &region;
    return nullptr;
}

bool is_device_range(const void *address, size_t bytes, unsigned gpus)
{
    const char *at = static_cast<const char *>(address), *end = at + bytes;
    while (at < end) {
        const Region *region = find_region(at, 1);
        if (!region || region->kind == Region::PINNED || !(region->gpus & gpus))
            return false;
        at = region->data + region->bytes;
    }
    return true;
}

/* Where the processor has protection keys, one instruction opens or closes every keyed page. */
void set_device_memory_open(bool open)
{
    static const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    for (auto &[data, region] : regions) {
        bool is_readable = region.kind != Region::PINNED && region.gpus && (open || key >= 0);
        if (is_readable != region.is_readable &&
            pkey_mprotect(first_page(region), page_bytes(region),
                          is_readable ? PROT_READ | PROT_WRITE : PROT_NONE, key))
            fault("cannot protect device memory: %m");
        region.is_readable = is_readable;
    }
    if (key >= 0)
        pkey_set(key, open ? 0 : PKEY_DISABLE_ACCESS);
}

void check_margins()
{
    for (const auto &[data, region] : regions) {
        if (region.kind != Region::ALLOCATED && region.kind != Region::IMPORTED)
            continue;
        size_t before = data - first_page(region), near = std::min(before, MARGIN);
        if (!is_poison(data - near, near))
            fault("out of bounds: a write before an allocation of %zu bytes", region.bytes);
        if (!is_poison(data + region.bytes, page_bytes(region) - before - region.bytes))
            fault("out of bounds: a write after an allocation of %zu bytes", region.bytes);
    }
}

} // namespace emulator
