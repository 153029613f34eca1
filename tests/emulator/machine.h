/* The emulated host and its GPUs, as TROUPE_EMULATOR_* describe them; docs/testing.md has the
 * list. One thread calls the emulator at a time, but another may abort a collective. */
#pragma once

#include <cuda_runtime.h>

namespace emulator
{

struct Machine {
    int gpus;
    size_t memory, context; /* Bytes of a GPU, and those that a process takes by using it. */
    int capability, driver;
    bool peer_access;
    const char *ledger; /* A folder, or null. */
};
const Machine &machine();
bool threads_are_reversed(); /* May change between kernels. */

constexpr int MOST_GPUS = 16;
constexpr size_t DEFAULT_SHARED_BYTES = 48 << 10, MOST_SHARED_BYTES = 99 << 10;

/* Makes `error` the last error, unless it is a success. */
cudaError_t report(cudaError_t error);
int current_gpu();
/* Creates this process's context on the current GPU, if it has none. */
cudaError_t enter_context();

#define RETURN_IF_FAILED(call)               \
    do {                                     \
        if (cudaError_t failed = (call))     \
            return emulator::report(failed); \
    } while (0)

} // namespace emulator
