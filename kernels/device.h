/* A kernel table with the state that it runs on. One thread uses a device at a time. */
#pragma once

#include <stdatomic.h>

#include "kernels/kernels.h"

struct Device {
    const Kernels *kernels;
    int threads;
    size_t allocated; /* Bytes that device_allocate has given out and not got back. */
    void *workspace;  /* The back end's own scratch. */
    size_t workspace_bytes;
    Kernels shapes; /* What `kernels` points at on a shape-only device. */
};

/* Rises with every launch in this process, so that a heartbeat can tell slow from stuck. */
extern atomic_uint_fast64_t kernel_launches;

/* A shape-only device skips the kernel and its arguments, so those must take no memory. */
#define LAUNCH(device, kernel, ...) \
    (device_will_run(device) ? (device)->kernels->kernel((device), __VA_ARGS__) : (void)0)

static inline bool device_will_run(const Device *device)
{
    atomic_fetch_add_explicit(&kernel_launches, 1, memory_order_relaxed);
    return !device->kernels->shapes_only;
}

int available_cores(void); /* Honours affinity, OMP_NUM_THREADS and a container's CPU quota. */
/* The fastest CPU kernels, or those that TROUPE_KERNELS names. */
Status cpu_kernels(const Kernels **out, Error *err);
bool kernels_supported(const Kernels *kernels);

Device *device_create(const Kernels *kernels, int threads); /* 0 threads: all cores. */
/* Lays memory out as `kernels` would, but only counts it, and computes nothing. */
Device *device_create_shapes(const Kernels *kernels);
void device_destroy(Device *device); /* Accepts NULL. */

/* Gives *tensor, a shape, zeroed memory of its own. */
Status device_allocate(Device *device, Tensor *tensor, Error *err);
void device_release(Device *device, Tensor *tensor); /* Accepts "none". */
Tensor device_packed_shape(const Device *device, int rows, int cols);
