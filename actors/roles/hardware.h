/* From a role's placement to the device that it computes on. */
#pragma once

#include "actors/config/config.h"
#include "kernels/device.h"
#include "kernels/gpus.h"

/* The GPUs to choose among. {0} is this host, which is looked at only if a role may use a GPU. */
typedef struct {
    bool known, imagined;
    GpuList list;
    Error problem; /* Why none can be used, if so. */
    bool must_warn;
} Machine;

void machine_imagine(Machine *out, int gpus, size_t bytes_each);
bool machine_can_use(const Machine *machine, int gpu);
int machine_first_gpu(const Machine *machine); /* That can be used; -1 if none. */
/* A card's memory less a margin. What is free now plays no part, so that choices repeat. */
size_t machine_gpu_budget(const Machine *machine, int gpu);
size_t host_memory_bytes(void); /* Honours a container's limit. */

/* Settles `auto` in device and precision, and checks `devices`. Messages put `section`, such as
 * "policy.", before keys. */
Status hardware_settle(Placement *placement, const char *section, Machine *machine, Error *err);

/* These take a settled placement. The first needs its GPU chosen, the second no GPU at all. */
Status hardware_open(Device **out, const Placement *placement, Error *err);
Status hardware_open_shapes(Device **out, const Placement *placement, Error *err);
int hardware_max_sequences(const Placement *placement); /* What `auto` decodes at once, at most. */
/* Adds what to change to a failure to take memory. */
Status hardware_advise(const Placement *placement, Status status, Error *err);
