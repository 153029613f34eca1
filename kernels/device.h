/* Opening a device, launching its kernels and taking its memory. */
#pragma once

#include <sched.h>
#include <stdatomic.h>

#include "kernels/kernels.h"

/* Rises with every launch in this process, so that a heartbeat can tell slow from stuck. */
extern atomic_uint_fast64_t kernel_launches;

/* A shape-only or replaying device skips the kernel. It still evaluates the arguments, since one
 * that takes memory must be in the plan. */
#define LAUNCH(device, kernel, ...)                                             \
    (device_will_run(device) ? (device)->kernels->kernel((device), __VA_ARGS__) \
                             : skip_launch(0, __VA_ARGS__))

static inline void skip_launch(int first, ...)
{
    (void)first;
}

static inline bool device_will_run(const Device *device)
{
    atomic_fetch_add_explicit(&kernel_launches, 1, memory_order_relaxed);
    return !device->kernels->shapes_only && !device->replaying;
}

int available_cores(void); /* Honours affinity, OMP_NUM_THREADS and a container's CPU quota. */
/* Under OMP_PROC_BIND, OpenMP pins the main thread to one place, which a new program would inherit.
 * This is the union of the places; empty if there are none. */
cpu_set_t all_places(void);
/* The fastest CPU kernels, or those that TROUPE_KERNELS names. */
Status cpu_kernels(const Kernels **out, Error *err);
bool kernels_supported(const Kernels *kernels);
bool kernels_compute_in(const Kernels *kernels, DType dtype); /* F32, BF16 or F16. */

Status device_open(Device **out, DeviceSpec spec, Error *err);
Device *device_create(const Kernels *cpu, int threads); /* For CPU kernels, which cannot fail. */
/* Lays memory out as `kernels` would, but only counts it, and computes nothing. */
Device *device_create_shapes(const Kernels *kernels, DType dtype);
void device_destroy(Device *device); /* Accepts NULL. */

/* Waits for every kernel, and reports the first failure since the device was opened. After one,
 * downloads give zeros. */
Status device_finish(Device *device, Error *err);
/* For a device that may sleep. Asking for the state that it is in does nothing. */
Status device_set_asleep(Device *device, bool asleep, Error *err);

/* Gives *tensor, a shape, zeroed memory of its own. */
Status device_allocate(Device *device, Tensor *tensor, Error *err);
/* The same, for content that no request needs from the one before. */
Status device_allocate_scratch(Device *device, Tensor *tensor, Error *err);
void device_release(Device *device, Tensor *tensor); /* Accepts "none". */

Tensor device_packed_shape(const Device *device, int rows, int cols);
Tensor device_logits_shape(const Device *device, DType dtype, int rows, int vocabulary);
/* Unlike LAUNCH, it also runs during a replay. */
void device_upload(Device *device, Tensor to, const void *host);
/* LAUNCH(linear), which on a shape-only device prepares the product on the real one. */
void device_linear(Device *device, Tensor y, Tensor x, Tensor w, Tensor bias, Tensor residual);

/* Brackets code whose launches are the same each time with the same *recording, which starts as
 * NULL; only what it uploads may change. It runs as one launch where the device can record. */
void device_begin_repeat(Device *device, Recording **recording);
void device_end_repeat(Device *device, Recording **recording);
void device_forget(Device *device, Recording **recording);

static inline bool device_records(const Device *device)
{
    return device->kernels->begin_recording != NULL;
}
