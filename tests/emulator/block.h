/* Running a grid, one block at a time. A warp runs alone from one block barrier to the next, and a
 * lane from one warp instruction to the next: the most skew that a GPU allows. */
#pragma once

#include <vector>

#include "tests/emulator/fiber.h"
#include "tests/emulator/launch.h"

namespace emulator
{

constexpr int WARP = 32, MOST_THREADS = 1024;

struct PendingCopy {
    void *to;
    const void *from; /* Null for zeros. */
    int group;
};

struct Thread {
    Fiber fiber;
    dim3 index;
    int committed_groups;
    std::vector<PendingCopy> copies;
};

Thread &running_thread();

/* Waits for the warp's other lanes, which must come from the same site. `complete` then runs once
 * for all, and is told which lanes have not exited. */
void meet_warp(void (*complete)(unsigned lanes), Site site);

void run_grid(const Launch &launch, Call call);
bool is_near_shared_memory(const char *address);

} // namespace emulator
