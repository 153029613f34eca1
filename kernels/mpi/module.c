/* The table of collectives over MPI. A world runs its jobs one after another. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/collectives_module.h"
#include "kernels/mpi/jobs.h"
#include "kernels/mpi/session.h"
#include "kernels/patience.h"

enum { TAGS = 32768 }; /* That every MPI has. */

struct World {
    double timeout, moved_at;
    Channel *all, *channels;
    Job *first, *last;
    Transfer begun, ended;
    Round round;
    World *next;
};

static ModuleHost host;
static World *worlds;
static int channels_made; /* The same on all ranks, as they join and split in one order. */

static void drop_first_job(World *world)
{
    Job *job = world->first;
    world->first = job->next;
    world->ended++;
    free(job->parcels);
    free(job);
}

static bool advance_world(World *world)
{
    bool finished;
    if (!world->first || session_failure() || !job_advance(world->first, &world->round, &finished))
        return false;
    if (finished)
        drop_first_job(world);
    world->moved_at = monotonic_seconds();
    atomic_fetch_add_explicit(host.progress, 1, memory_order_relaxed);
    return true;
}

static bool advance_all(void)
{
    bool moved = false;
    for (World *world = worlds; world; world = world->next) {
        moved |= advance_world(world);
        if (world->first && !session_failure())
            session_wake();
    }
    return moved;
}

static Transfer begin(Job job)
{
    World *world = job.channel->world;
    assert(job.kind > REDUCE_SCATTER || job.from.dtype == F32 || job.from.dtype == BF16 ||
           job.from.dtype == I32);
    session_lock();
    Job *queued = COPY(&job, 1);
    *(world->first ? &world->last->next : &world->first) = queued;
    world->last = queued;
    Transfer transfer = ++world->begun;
    advance_world(world);
    session_wake();
    session_unlock();
    return transfer;
}

static Transfer all_reduce(Channel *channel, Tensor x)
{
    return begin((Job){ALL_REDUCE, channel, x, x});
}

static Transfer reduce_scatter(Channel *channel, Tensor part, Tensor whole)
{
    assert(whole.size == part.size * (size_t)channel->size && whole.dtype == part.dtype);
    return begin((Job){REDUCE_SCATTER, channel, part, whole});
}

static Transfer all_gather(Channel *channel, Tensor whole, Tensor part)
{
    assert(whole.size == part.size * (size_t)channel->size && whole.dtype == part.dtype);
    return begin((Job){ALL_GATHER, channel, whole, part});
}

static Transfer all_to_all(Channel *channel, Tensor to, Tensor from)
{
    assert(tensor_bytes(to) == tensor_bytes(from) && to.size % (size_t)channel->size == 0);
    return begin((Job){ALL_TO_ALL, channel, to, from});
}

static Transfer exchange(Channel *channel, const Parcel *parcels, int count)
{
    return begin(
        (Job){EXCHANGE, channel, .parcels = COPY(parcels, (size_t)count), .n_parcels = count});
}

/* The deadline starts again whenever data moves. */
static void wait_for(World *world, Transfer transfer)
{
    session_lock();
    world->moved_at = monotonic_seconds();
    while (world->ended < transfer && !session_failure()) {
        if (advance_all())
            continue;
        double waited = monotonic_seconds() - world->moved_at;
        if (waited > world->timeout)
            session_fail("rank %d has not answered for %g s", round_awaited_rank(&world->round),
                         world->timeout);
        session_unlock();
        pause_after(waited);
        session_lock();
    }
    session_unlock();
}

static Status finish(World *world, Error *err)
{
    wait_for(world, world->begun);
    session_lock();
    Status status = session_failure() ? failure(err, "%s", session_failure()) : OK;
    session_unlock();
    return status;
}

static Channel *add_channel(World *world, int most_members)
{
    Channel *channel = NEW(Channel, 1);
    *channel = (Channel){world, channels_made++ % TAGS, .members = NEW(int, most_members),
                         .next = world->channels};
    return world->channels = channel;
}

static Status split(World *world, Channel **out, int colour, Error *err)
{
    const Channel *all = world->all;
    Channel *channel = *out = add_channel(world, all->size);
    int *colours = channel->members;
    all_gather(world->all, tensor_place(tensor_shape(I32, all->size, 1), colours, 0),
               tensor_place(tensor_shape(I32, 1, 1), &colour, 0));
    Status status = finish(world, err);
    for (int rank = 0; rank < all->size; rank++) {
        if (rank == all->rank)
            channel->rank = channel->size;
        if (rank == all->rank || colours[rank] == colour)
            channel->members[channel->size++] = rank;
    }
    return status;
}

static Status make_id(WorldId *out, Error *err UNUSED)
{
    *out = (WorldId){0}; /* The launcher has introduced the ranks. */
    return OK;
}

static MpiLaunch launch;

/* Open MPI spends a third of a second looking for fast networks, which one host has no use for. */
static void skip_networks_on_one_host(void)
{
    const char *here = getenv("OMPI_COMM_WORLD_LOCAL_SIZE"), *all = getenv("OMPI_COMM_WORLD_SIZE");
    if (here && all && !strcmp(here, all)) {
        setenv("OMPI_MCA_pml", "ob1", false);
        setenv("OMPI_MCA_btl", "self,vader", false);
    }
}

static Status join(World **out, Device *device UNUSED, const WorldSpec *spec, Error *err)
{
    int rank, size;
    *out = NULL;
    TRY(session_start(&rank, &size, spec->timeout, advance_all, err));
    if (rank != spec->rank || size != spec->size)
        return bad_input(err,
                         "this is rank %d of %d, but %s makes it rank %d of %d; start the ranks "
                         "with `%s -n %d` or `srun --mpi=%s`",
                         spec->rank, spec->size, launch.version, rank, size, launch.mpiexec,
                         spec->size, launch.srun_plugin);
    World *world = *out = NEW(World, 1);
    world->timeout = spec->timeout;
    Channel *all = world->all = add_channel(world, size);
    all->rank = rank;
    for (; all->size < size; all->size++)
        all->members[all->size] = all->size;
    session_lock();
    world->next = worlds;
    worlds = world;
    session_unlock();
    return OK;
}

static void leave(World *world)
{
    session_lock();
    if (world->first)
        session_fail("a transfer was abandoned");
    while (world->first)
        drop_first_job(world);
    World **link = &worlds;
    while (*link != world)
        link = &(*link)->next;
    *link = world->next;
    session_unlock();
    for (Channel *channel = world->channels, *next; channel; channel = next) {
        next = channel->next;
        free(channel->members);
        free(channel);
    }
    round_free(&world->round);
    free(world);
}

static char library_name[64];

static const Collectives table = {
    .name = library_name,
    .make_id = make_id,
    .join = join,
    .leave = leave,
    .split = split,
    .all_reduce = all_reduce,
    .reduce_scatter = reduce_scatter,
    .all_gather = all_gather,
    .all_to_all = all_to_all,
    .exchange = exchange,
    .wait = wait_for,
    .finish = finish,
};

/* Its mpiexec otherwise refuses root and more ranks than cores, and binds each rank to one core. */
static const char *const OPEN_MPI_ENVIRONMENT[] = {
    "OMPI_ALLOW_RUN_AS_ROOT=1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
    "OMPI_MCA_rmaps_base_oversubscribe=1",
    "OMPI_MCA_hwloc_base_binding_policy=none",
    "OMPI_MCA_odls_base_sigkill_timeout=0", /* Else it lingers for 2 s after a rank's death. */
    /* Ranks die with the thread that made them, so that must not be one that ends early. */
    "OMPI_MCA_odls_base_max_threads=0",
    "OMPI_MCA_odls_base_num_threads=0",
    "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy=none",
    NULL,
};
static const char *const NO_ENVIRONMENT[] = {NULL};

/* MPI's text begins "MPICH Version:\t4.0.2\n" or "Open MPI v4.1.4, package". */
static void name_library(void)
{
    char text[MPI_MAX_LIBRARY_VERSION_STRING] = "", version[32];
    int length;
    MPI_Get_library_version(text, &length);
    if (sscanf(text, "MPICH Version: %31s", version) == 1)
        snprintf(library_name, sizeof library_name, "MPICH %s", version);
    else
        snprintf(library_name, sizeof library_name, "%.*s", (int)strcspn(text, ",\n"), text);
}

static void prepare(ModuleHost given)
{
    host = given;
    name_library();
    bool is_open_mpi = strstr(library_name, "Open MPI");
    launch = (MpiLaunch){library_name, TROUPE_MPIEXEC,
                         is_open_mpi ? OPEN_MPI_ENVIRONMENT : NO_ENVIRONMENT,
                         is_open_mpi ? "pmix" : "pmi2"};
    skip_networks_on_one_host();
}

__attribute__((visibility("default"))) const CollectivesModule troupe_collectives_module = {
    sizeof(Collectives), TROUPE_VERSION, &table, &launch, prepare};
