/* The memory that a GPU can reach. Device memory is open only while stream work runs, and its
 * addresses are never used twice. */
#pragma once

#include <memory>

namespace emulator
{

constexpr size_t PAGE = 4096;

/* A GPU's physical memory, which starts as poison. It is a file, so other processes can map it. */
struct Backing {
    int gpu, file;
    size_t bytes;

    ~Backing();
};
std::shared_ptr<Backing> create_backing(int gpu, size_t bytes); /* Null if the GPU is full. */

struct Region {
    enum Kind { ALLOCATED, IMPORTED, MAPPED, PINNED } kind;
    char *data;
    size_t bytes;
    unsigned gpus; /* The set of those that may access it. */
    std::shared_ptr<Backing> backing;
    bool is_readable; /* As far as its pages' own protection goes. */
};

char *reserve_addresses(size_t bytes, size_t alignment); /* With guards at both ends. */
bool is_device_address(const void *address);             /* Whether it is mapped or not. */

/* Maps the whole pages around the region from `file`. */
void add_region(const Region &region, int file);
void remove_region(const Region &region);
Region *find_region(const void *address, size_t bytes = 0); /* One that holds all of the range. */
const Region *nearest_region(const void *address);          /* Null if none is close. */
/* Whether regions of device memory hold all of the range, and are open to some GPU of the set. */
bool is_device_range(const void *address, size_t bytes, unsigned gpus = ~0U);

void set_device_memory_open(bool open);
void check_margins(); /* Finds writes that missed a region, but not its pages. */

} // namespace emulator
