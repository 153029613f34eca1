/* From a role's placement to the device that it computes on. */
#pragma once

#include "actors/config/config.h"
#include "kernels/device.h"
#include "kernels/gpus.h"

/* What estimates assume of one rank's device, each a second. */
typedef struct {
    double flops;   /* Sustained, in matrix products. */
    double memory;  /* Bytes of its own memory. */
    double link;    /* Bytes that it sends to ranks of its node, */
    double network; /* and to other nodes. */
} Speeds;

/* The nodes and GPUs to choose among. {0} is this host, which is looked at only if a role may use a
 * GPU. */
typedef struct {
    bool known, imagined;
    int nodes;     /* All alike; 0 until they are counted. */
    bool unseen;   /* Users start the ranks, on hosts of their choice. */
    GpuList list;  /* Of each node. */
    Error problem; /* Why none can be used, if so. */
    bool must_warn;
    Speeds speeds; /* Of a GPU; 0 where the user has stated none. */
} Machine;

void machine_imagine(Machine *out, int gpus, size_t bytes_each); /* Of one node. */
int machine_cards(const Machine *machine);
int machine_card(const Machine *machine, int index);
const GpuInfo *machine_gpu(const Machine *machine, int card);
bool machine_can_use(const Machine *machine, int card);
int machine_usable_cards(const Machine *machine);
int machine_first_gpu(const Machine *machine); /* That can be used; -1 if none. */
/* A card's memory less a margin. What is free now plays no part, so that choices repeat. */
size_t machine_gpu_budget(const Machine *machine, int card);
size_t host_memory_bytes(void); /* Honours a container's limit. */

/* Settles `auto` in device and precision, and checks `devices`. Messages put `section`, such as
 * "policy.", before keys. */
Status hardware_settle(Placement *placement, const char *section, Machine *machine, Error *err);

/* These take a settled placement. The first needs one rank's GPU chosen, the second no GPU at all.
 */
Status hardware_open(Device **out, const Placement *placement, Error *err);
Status hardware_open_shapes(Device **out, const Placement *placement, Error *err);
int hardware_max_sequences(const Placement *placement); /* What `auto` decodes at once, at most. */
/* Adds what to change to a failure to take memory. */
Status hardware_advise(const Placement *placement, Status status, Error *err);
