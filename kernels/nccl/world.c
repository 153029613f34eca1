#include "kernels/nccl/world.h"

#include <stdlib.h>
#include <string.h>

#include "base/thread.h"
#include "kernels/patience.h"

/* Seconds between the watchdog's looks, and that leaving waits for the other ranks. */
static const double TICK = 0.02, FAREWELL = 3;

bool world_is_well(const World *world)
{
    return !world->failure.message[0];
}

/* In one group, which tells all kernels to stop before it waits for any: they share a stream. */
static void abort_all(World *world)
{
    ncclGroupStart();
    for (Channel *channel = world->channels; channel; channel = channel->next)
        if (channel->comm)
            ncclCommAbort(channel->comm);
    ncclGroupEnd();
    for (Channel *channel = world->channels; channel; channel = channel->next)
        channel->comm = NULL;
}

static void fail(World *world, ncclResult_t result, const char *doing)
{
    const char *detail = ncclGetLastError(NULL);
    if (result == ncclInProgress)
        error_set(&world->failure, "another rank has not answered for %g s while %s",
                  world->timeout, doing);
    else
        error_set(&world->failure, "NCCL failed while %s: %s%s%s", doing,
                  ncclGetErrorString(result), *detail ? ": " : "", detail);
    abort_all(world);
}

static ncclResult_t state_of(const Channel *channel)
{
    ncclResult_t state = ncclSuccess;
    ncclResult_t result = channel->comm ? ncclCommGetAsyncError(channel->comm, &state) : state;
    return result ? result : state;
}

static ncclResult_t await_state(const Channel *channel, double start, double timeout)
{
    ncclResult_t state;
    while ((state = state_of(channel)) == ncclInProgress && monotonic_seconds() - start < timeout)
        pause_after(monotonic_seconds() - start);
    return state;
}

bool world_settle(Channel *channel, ncclResult_t result, const char *doing)
{
    if (result == ncclSuccess || result == ncclInProgress)
        result = await_state(channel, monotonic_seconds(), channel->world->timeout);
    if (result)
        fail(channel->world, result, doing);
    return !result;
}

static void inspect(World *world, Transfer *seen)
{
    const char *doing = "transferring";
    Transfer ended = world->host.side_streams->ended(world->side);
    if (ended > *seen) {
        atomic_fetch_add_explicit(world->host.progress, ended - *seen, memory_order_relaxed);
        world->moved_at = monotonic_seconds();
        *seen = ended;
    }
    if (ended == world->begun)
        return; /* A peer that has left after its last transfer is no failure. */
    for (Channel *channel = world->channels; channel && world_is_well(world);
         channel = channel->next)
        world_settle(channel, ncclSuccess, doing);
    if (world_is_well(world) && monotonic_seconds() - world->moved_at > world->timeout)
        fail(world, ncclInProgress, doing);
}

static void *watch(void *watched)
{
    World *world = watched;
    for (Transfer seen = 0; !world->leaving; sleep_seconds(TICK)) {
        pthread_mutex_lock(&world->lock);
        if (world_is_well(world))
            inspect(world, &seen);
        pthread_mutex_unlock(&world->lock);
    }
    return NULL;
}

Channel *world_add_channel(World *world)
{
    Channel *channel = NEW(Channel, 1);
    *channel = (Channel){world, .next = world->channels};
    return world->channels = channel;
}

Status world_status(World *world, Error *err)
{
    pthread_mutex_lock(&world->lock);
    Status status = world_is_well(world) ? OK : failure(err, "%s", world->failure.message);
    pthread_mutex_unlock(&world->lock);
    return status;
}

Status world_create(World **out, Device *device, const WorldSpec *spec, ModuleHost host, Error *err)
{
    World *world = *out = NEW(World, 1);
    *world = (World){host, device, host.side_streams->open(device), spec->timeout, spec->rank};
    pthread_mutex_init(&world->lock, NULL);
    TRY(device->kernels->finish(device, err));
    ncclUniqueId id;
    static_assert(sizeof id == sizeof spec->id, "a WorldId holds NCCL's id");
    memcpy(&id, &spec->id, sizeof id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    Channel *all = world->all = world_add_channel(world);
    all->size = spec->size;
    world_settle(all, ncclCommInitRankConfig(&all->comm, spec->size, id, spec->rank, &config),
                 "joining");
    TRY(world_status(world, err));
    TRY(thread_create(&world->watchdog, watch, world, err));
    world->is_watched = true;
    return OK;
}

/* Lets what this rank has sent arrive. ncclCommDestroy may wait for a dead rank, so an abort
 * frees the communicators even then. */
static void flush(World *world)
{
    double start = monotonic_seconds();
    for (Channel *channel = world->channels; channel; channel = channel->next)
        if (channel->comm)
            ncclCommFinalize(channel->comm);
    for (Channel *channel = world->channels; channel; channel = channel->next)
        await_state(channel, start, MIN(FAREWELL, world->timeout));
}

void world_destroy(World *world)
{
    world->leaving = true;
    if (world->is_watched)
        pthread_join(world->watchdog, NULL);
    if (world->host.side_streams->ended(world->side) == world->begun)
        flush(world);
    abort_all(world);
    world->host.side_streams->close(world->side);
    for (Channel *channel = world->channels, *next; channel; channel = next) {
        next = channel->next;
        free(channel);
    }
    pthread_mutex_destroy(&world->lock);
    free(world);
}
