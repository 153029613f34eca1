#include "tests/emulator/block.h"

#include <sys/mman.h>

#include "tests/emulator/faults.h"
#include "tests/emulator/machine.h"

namespace emulator
{

Place place;

struct Warp {
    unsigned ready, meeting, at_barrier; /* Sets of lanes. One that is in none has exited. */
    Thread *threads;
};

static struct {
    Call call;
    bool reversed;
    Thread threads[MOST_THREADS];
    Fiber host;
    Thread *running;

    Warp warps[MOST_THREADS / WARP], *warp;
    void (*complete)(unsigned lanes);
    Site meeting_site, barrier_site;
    bool barrier_is_open, votes, outcome;
} block;

constexpr size_t SHARED_ALIGNMENT = 128, SHARED_ROOM = 128 << 10, SHARED_GUARD = 1 << 20;

/* Shared memory ends here, against a guard. */
static char *shared_end()
{
    static char *const start = [] {
        char *guard = static_cast<char *>(mmap(nullptr, SHARED_ROOM + 2 * SHARED_GUARD, PROT_NONE,
                                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        if (guard == MAP_FAILED ||
            mprotect(guard + SHARED_GUARD, SHARED_ROOM, PROT_READ | PROT_WRITE))
            fault("cannot map shared memory: %m");
        return guard + SHARED_GUARD;
    }();
    return start + SHARED_ROOM;
}

bool is_near_shared_memory(const char *address)
{
    return address >= shared_end() - SHARED_ROOM - SHARED_GUARD &&
           address < shared_end() + SHARED_GUARD;
}

Thread &running_thread()
{
    return *block.running;
}

static bool same_site(Site a, Site b)
{
    return a.line == b.line && (a.file == b.file || !strcmp(a.file, b.file));
}

/* Makes the warp's next ready lane the running thread. */
static inline Fiber &take_next_lane()
{
    Warp &warp = *block.warp;
    int lane = block.reversed ? 31 - __builtin_clz(warp.ready) : __builtin_ctz(warp.ready);
    warp.ready &= ~(1U << lane);
    Thread *thread = block.running = &warp.threads[lane];
    place.lane = lane;
    place.thread = thread->index;
    return thread->fiber;
}

static void complete_meeting()
{
    Warp &warp = *block.warp;
    if (warp.at_barrier)
        fault("deadlock: lanes %08x wait for their warp at %s:%d, and lanes %08x for the block at "
              "%s:%d",
              warp.meeting, block.meeting_site.file, block.meeting_site.line, warp.at_barrier,
              block.barrier_site.file, block.barrier_site.line);
    block.complete(warp.meeting);
    warp.ready = warp.meeting;
    warp.meeting = 0;
}

/* The running thread waits or has exited. */
static void yield()
{
    Fiber &own = running_thread().fiber;
    if (!block.warp->ready && block.warp->meeting)
        complete_meeting();
    Fiber &next = block.warp->ready ? take_next_lane() : block.host;
    if (&next != &own)
        switch_fibers(own, next);
}

void meet_warp(void (*complete)(unsigned lanes), Site site)
{
    Warp &warp = *block.warp;
    if (!warp.meeting) {
        block.complete = complete;
        block.meeting_site = site;
    } else if (complete != block.complete || !same_site(site, block.meeting_site)) {
        fault("divergence: lanes %08x wait for their warp at %s:%d, and this one at %s:%d",
              warp.meeting, block.meeting_site.file, block.meeting_site.line, site.file, site.line);
    }
    warp.meeting |= 1U << place.lane;
    yield();
}

bool block_barrier(bool vote, Site site)
{
    if (block.barrier_is_open && !same_site(site, block.barrier_site))
        fault("divergence: threads wait for their block at %s:%d, and this one at %s:%d",
              block.barrier_site.file, block.barrier_site.line, site.file, site.line);
    block.barrier_is_open = true;
    block.barrier_site = site;
    block.votes |= vote;
    block.warp->at_barrier |= 1U << place.lane;
    yield();
    return block.outcome;
}

/* A fiber serves the thread of its number in every block of every kernel. */
[[noreturn]] static void serve_threads()
{
    for (;;) {
        running_thread().copies.clear();
        block.call.run(block.call.arguments);
        yield();
    }
}

static size_t volume(dim3 extent)
{
    return size_t(extent.x) * extent.y * extent.z;
}

static dim3 index_in(dim3 extent, size_t number)
{
    return dim3(number % extent.x, number / extent.x % extent.y, number / extent.x / extent.y);
}

static void run_to_barrier(int warps)
{
    block.outcome = block.votes;
    block.barrier_is_open = block.votes = false;
    for (int i = 0; i < warps; i++) {
        block.warp = &block.warps[block.reversed ? warps - 1 - i : i];
        block.warp->ready = block.warp->at_barrier;
        block.warp->at_barrier = 0;
        if (block.warp->ready)
            switch_fibers(block.host, take_next_lane());
    }
}

static void run_block(int threads)
{
    char *before = place.shared - SHARED_ALIGNMENT, *after = place.shared + place.shared_bytes;
    poison(before, shared_end() - before);
    int warps = (threads + WARP - 1) / WARP;
    for (int i = 0; i < warps; i++)
        block.warps[i] = {0, 0, ~0U >> max(0, (i + 1) * WARP - threads), &block.threads[i * WARP]};
    activity.in_thread = true;
    do
        run_to_barrier(warps);
    while (block.barrier_is_open);
    activity.in_thread = false;
    if (!is_poison(before, SHARED_ALIGNMENT) || !is_poison(after, shared_end() - after))
        fault("out of bounds: a write just outside %zu bytes of shared memory", place.shared_bytes);
}

void run_grid(const Launch &launch, Call call)
{
    block.call = call;
    block.reversed = threads_are_reversed();
    place.blocks = launch.blocks;
    place.threads = launch.threads;
    place.shared_bytes = launch.shared_bytes;
    place.shared =
        shared_end() - ((launch.shared_bytes + SHARED_ALIGNMENT - 1) & -SHARED_ALIGNMENT);
    int threads = int(volume(launch.threads));
    for (int i = 0; i < threads; i++) {
        block.threads[i].index = index_in(launch.threads, i);
        if (!block.threads[i].fiber.entry)
            create_fiber(block.threads[i].fiber, serve_threads);
    }
    size_t blocks = volume(launch.blocks);
    for (size_t i = 0; i < blocks; i++) {
        place.block = index_in(launch.blocks, block.reversed ? blocks - 1 - i : i);
        run_block(threads);
    }
}

} // namespace emulator
