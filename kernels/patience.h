/* Waiting by polling, in a way that leaves the core to whoever computes. */
#pragma once

#include <sched.h>
#include <time.h>

#include "base/memory.h"

/* The modules are linked without the program's clock. */
static inline double monotonic_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static inline void sleep_seconds(double seconds)
{
    long nanoseconds = (long)(1e9 * seconds);
    struct timespec length = {nanoseconds / 1000000000, nanoseconds % 1000000000};
    nanosleep(&length, NULL);
}

/* Yields at first. Then it sleeps for a small share of the time waited, and so adds little to it.
 */
static inline void pause_after(double waited)
{
    const double yielding = 300e-6, share = 1.0 / 16, longest = 2e-3;
    if (waited < yielding)
        sched_yield();
    else
        sleep_seconds(MIN(waited * share, longest));
}
