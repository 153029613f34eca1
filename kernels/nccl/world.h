/* An actor's NCCL communicators, and the thread that aborts them when a transfer fails or stalls.
 *
 * The host can block behind a dead collective in many CUDA calls: a download, a release, a launch
 * into a full queue. Aborting from another thread ends the collective, and so all of those. */
#pragma once

#include <nccl.h>
#include <pthread.h>

#include "kernels/collectives_module.h"

struct Channel {
    World *world;
    ncclComm_t comm; /* NULL once aborted. */
    int size;
    Channel *next;
};

struct World {
    ModuleHost host;
    Device *device;
    SideStream *side;
    double timeout;
    int rank;
    pthread_t watchdog;
    bool is_watched;
    atomic_bool leaving;
    /* Guards the rest, and is held in every NCCL call: none may run beside an abort. */
    pthread_mutex_t lock;
    Channel *all, *channels;
    Transfer begun;
    double moved_at; /* When a transfer last ended, or began with none before it. */
    Error failure;   /* Empty while all is well. */
};

/* Destroy *out even after a failure. */
Status world_create(World **out, Device *device, const WorldSpec *spec, ModuleHost host,
                    Error *err);
void world_destroy(World *world);
Status world_status(World *world, Error *err);

/* The rest need the lock. */
bool world_is_well(const World *world);
Channel *world_add_channel(World *world);
/* Given a call's result, waits until NCCL has done its part on the host. On an error or at the
 * deadline it aborts the world, and returns false. */
bool world_settle(Channel *channel, ncclResult_t result, const char *doing);
