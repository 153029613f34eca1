/* What a kernel's thread can ask of the emulator. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct dim3 {
    unsigned x, y, z;

    constexpr dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1) noexcept
        : x(width), y(height), z(depth)
    {
    }
};

namespace emulator
{

/* A line of source; by default, the caller's. */
struct Site {
    const char *file;
    int line;

    constexpr Site(const char *in = __builtin_FILE(), int at = __builtin_LINE()) noexcept
        : file(in), line(at)
    {
    }
};

/* Of the thread that is running. */
struct Place {
    dim3 thread, block, threads, blocks;
    int lane;
    char *shared;
    size_t shared_bytes;
};
extern Place place;

bool block_barrier(bool vote, Site site); /* Returns whether any thread voted. */

unsigned ballot(unsigned mask, bool vote, Site site);
uint64_t shuffle(unsigned mask, uint64_t value, int source, Site site);
void load_matrices(uint32_t *out, const void *shared_row, bool transposed, Site site);
void multiply_tiles(float *c, const uint32_t *a, uint32_t b0, uint32_t b1, bool half, Site site);

void start_copy(void *shared, const void *global, bool read, Site site);
void commit_copies();
void await_copies(int pending);

} // namespace emulator
