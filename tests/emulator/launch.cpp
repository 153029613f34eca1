/* The limits of a launch, which are those of compute capability 8.6. */
#include "tests/emulator/launch.h"

#include <stdio.h>
#include <sys/mman.h>

#include <map>

#include "tests/emulator/block.h"
#include "tests/emulator/faults.h"
#include "tests/emulator/machine.h"
#include "tests/emulator/regions.h"
#include "tests/emulator/stream.h"

using namespace emulator;

constexpr int OLDEST_CAPABILITY = 80;

static std::map<std::pair<const void *, int>, size_t> shared_limits; /* By kernel and GPU. */

/* Reads what __launch_bounds__ put at the kernel's start. */
static size_t most_threads(const void *kernel)
{
    const uint8_t NO_OP = 0x90, BRANCH_TARGET[] = {0xF3, 0x0F, 0x1E, 0xFA};
    const auto *code = static_cast<const uint8_t *>(kernel);
    if (!memcmp(code, BRANCH_TARGET, sizeof BRANCH_TARGET))
        code += sizeof BRANCH_TARGET;
    int warps = 0;
    while (code[warps] == NO_OP)
        warps++;
    return warps ? min(warps * WARP, MOST_THREADS) : MOST_THREADS;
}

static bool is_within(dim3 extent, dim3 limit)
{
    return extent.x && extent.y && extent.z && extent.x <= limit.x && extent.y <= limit.y &&
           extent.z <= limit.z;
}

static cudaError_t check_limits(const Launch &launch, const void *kernel)
{
    RETURN_IF_FAILED(enter_context());
    if (machine().capability < OLDEST_CAPABILITY)
        return cudaErrorNoKernelImageForDevice;
    if (!is_within(launch.blocks, {INT32_MAX, 65535, 65535}) ||
        !is_within(launch.threads, {MOST_THREADS, MOST_THREADS, 64}) ||
        size_t(launch.threads.x) * launch.threads.y * launch.threads.z > most_threads(kernel))
        return cudaErrorInvalidConfiguration;
    auto raised = shared_limits.find({kernel, current_gpu()});
    size_t limit = raised == shared_limits.end() ? DEFAULT_SHARED_BYTES : raised->second;
    return launch.shared_bytes > limit ? cudaErrorInvalidValue : cudaSuccess;
}

/* Programs, their heaps and their stacks lie this high, which a pair of sizes never does. */
static bool is_host_address(char *word)
{
    auto bits = reinterpret_cast<uintptr_t>(word);
    unsigned char resident;
    return bits >> 44 >= 5 && bits >> 47 == 0 && !mincore(word - bits % PAGE, 1, &resident);
}

/* The host's memory cannot be closed to a kernel, so its arguments are searched for pointers. */
static void check_pointers(const std::vector<char *> &words, int gpu)
{
    for (size_t i = 1; i < words.size(); i++) { /* The first is the kernel itself. */
        const Region *region = find_region(words[i]);
        if (region && !(region->gpus >> gpu & 1))
            fault("an argument points at memory that GPU %d may not access", gpu);
        if (!region && !is_device_address(words[i]) && is_host_address(words[i]))
            fault("an argument points at pageable host memory");
    }
}

void Launch::submit(Call call) const
{
    if (report(check_limits(*this, call.kernel))) {
        fprintf(
            stderr,
            "emulator: refused %u x %u blocks of %u x %u threads with %zu shared bytes (%s:%d)\n",
            blocks.x, blocks.y, threads.x, threads.y, shared_bytes, site.file, site.line);
        return;
    }
    std::vector<char *> words((call.bytes + sizeof(char *) - 1) / sizeof(char *));
    memcpy(words.data(), call.arguments, call.bytes);
    auto run = [launch = *this, call, words, gpu = current_gpu()] {
        check_pointers(words, gpu);
        run_grid(launch, {call.kernel, call.run, words.data(), call.bytes});
    };
    enqueue(stream, "a kernel", run, site);
}

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute, int value)
{
    RETURN_IF_FAILED(enter_context());
    if (value < 0 || size_t(value) > MOST_SHARED_BYTES)
        return report(cudaErrorInvalidValue);
    shared_limits[{kernel, current_gpu()}] = value;
    return cudaSuccess;
}
