/* The table of collectives over NCCL. All transfers go to one stream beside the kernels'. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/nccl/world.h"
#include "kernels/patience.h"

static ModuleHost host;

/* NCCL reads these once, at its first call. One algorithm and protocol fix the order of a sum, and
 * sums in the switch (NVLS) have varied between calls. */
static void choose_settings(void)
{
    setenv("NCCL_ALGO", "Ring", false);
    setenv("NCCL_PROTO", "Simple", false);
    setenv("NCCL_NVLS_ENABLE", "0", false);
    if (!host.ranks_share_gpu)
        return;
    /* NCCL refuses two ranks on one GPU of one host, so each passes for a host of its own. */
    char name[32];
    snprintf(name, sizeof name, "troupe-%d", (int)getpid());
    setenv("NCCL_HOSTID", name, true);
    setenv("NCCL_SOCKET_IFNAME", "lo", false);
    setenv("NCCL_NET", "Socket", false);
    setenv("NCCL_IB_DISABLE", "1", false);
}

static Status make_id(WorldId *out, Error *err)
{
    choose_settings();
    ncclUniqueId id;
    ncclResult_t result = ncclGetUniqueId(&id);
    if (result)
        return failure(err, "NCCL cannot listen for the other ranks: %s: %s",
                       ncclGetErrorString(result), ncclGetLastError(NULL));
    memcpy(out, &id, sizeof *out);
    return OK;
}

static Status join(World **out, Device *device, const WorldSpec *spec, Error *err)
{
    choose_settings();
    Status status = world_create(out, device, spec, host, err);
    if (status) {
        world_destroy(*out);
        *out = NULL;
    }
    return status;
}

/* The parent is in progress until the new communicator exists. */
static Status split(World *world, Channel **out, int colour, Error *err)
{
    const char *doing = "forming groups";
    host.side_streams->synchronize(world->side);
    pthread_mutex_lock(&world->lock);
    Channel *all = world->all, *channel = *out = world_add_channel(world);
    if (world_is_well(world) &&
        world_settle(all, ncclCommSplit(all->comm, colour, world->rank, &channel->comm, NULL),
                     doing) &&
        world_settle(channel, ncclSuccess, doing))
        world_settle(channel, ncclCommCount(channel->comm, &channel->size), doing);
    pthread_mutex_unlock(&world->lock);
    return world_status(world, err);
}

/* Takes the lock and gives the stream for NCCL's calls, or gives NULL after a failure. */
static cudaStream_t begin(const Channel *channel)
{
    World *world = channel->world;
    cudaStream_t stream = host.side_streams->begin(world->side);
    if (!stream)
        return NULL;
    pthread_mutex_lock(&world->lock);
    if (world_is_well(world))
        return stream;
    pthread_mutex_unlock(&world->lock);
    return NULL;
}

/* NCCL's kernel is on the stream only once the call has settled. */
static Transfer end(Channel *channel, ncclResult_t result)
{
    World *world = channel->world;
    bool started = world_settle(channel, result, "starting a transfer");
    if (host.side_streams->ended(world->side) == world->begun)
        world->moved_at = monotonic_seconds();
    world->begun += started;
    pthread_mutex_unlock(&world->lock);
    return started ? host.side_streams->end(world->side) : 0;
}

static ncclDataType_t summed_type(Tensor x)
{
    static const ncclDataType_t types[] = {[F32] = ncclFloat32,
                                           [BF16] = ncclBfloat16,
                                           [F16] = ncclFloat16,
                                           [F64] = ncclFloat64,
                                           [I32] = ncclInt32};
    assert(x.dtype != BYTES);
    return types[x.dtype];
}

static Transfer all_reduce(Channel *channel, Tensor x)
{
    cudaStream_t stream = begin(channel);
    return stream ? end(channel, ncclAllReduce(x.data, x.data, x.size, summed_type(x), ncclSum,
                                               channel->comm, stream))
                  : 0;
}

static Transfer reduce_scatter(Channel *channel, Tensor part, Tensor whole)
{
    assert(whole.size == part.size * (size_t)channel->size && whole.dtype == part.dtype);
    cudaStream_t stream = begin(channel);
    return stream
               ? end(channel, ncclReduceScatter(whole.data, part.data, part.size, summed_type(part),
                                                ncclSum, channel->comm, stream))
               : 0;
}

static Transfer all_gather(Channel *channel, Tensor whole, Tensor part)
{
    assert(whole.size == part.size * (size_t)channel->size && whole.dtype == part.dtype);
    cudaStream_t stream = begin(channel);
    return stream ? end(channel, ncclAllGather(part.data, whole.data, tensor_bytes(part), ncclUint8,
                                               channel->comm, stream))
                  : 0;
}

static Transfer exchange(Channel *channel, const Parcel *parcels, int count)
{
    cudaStream_t stream = begin(channel);
    if (!stream)
        return 0;
    ncclGroupStart();
    ncclResult_t result = ncclSuccess;
    for (const Parcel *p = parcels; p < parcels + count && (!result || result == ncclInProgress);
         p++) {
        size_t bytes = tensor_bytes(p->tensor);
        if (bytes && p->is_sent)
            result = ncclSend(p->tensor.data, bytes, ncclUint8, p->peer, channel->comm, stream);
        else if (bytes)
            result = ncclRecv(p->tensor.data, bytes, ncclUint8, p->peer, channel->comm, stream);
    }
    ncclResult_t of_group = ncclGroupEnd();
    return end(channel, result && result != ncclInProgress ? result : of_group);
}

static Transfer all_to_all(Channel *channel, Tensor to, Tensor from)
{
    assert(tensor_bytes(to) == tensor_bytes(from) && to.size % (size_t)channel->size == 0);
    size_t part = tensor_bytes(to) / (size_t)channel->size;
    cudaStream_t stream = begin(channel);
    return stream ? end(channel,
                        ncclAlltoAll(from.data, to.data, part, ncclUint8, channel->comm, stream))
                  : 0;
}

static void wait_for(World *world, Transfer transfer)
{
    host.side_streams->hold_kernels(world->side, transfer);
}

/* A failed GPU starts no transfers, so its failure is the world's too. */
static Status finish(World *world, Error *err)
{
    host.side_streams->synchronize(world->side);
    TRY(world_status(world, err));
    return world->device->kernels->finish(world->device, err);
}

static char library_name[32];

static const Collectives table = {
    .name = library_name,
    .make_id = make_id,
    .join = join,
    .leave = world_destroy,
    .split = split,
    .all_reduce = all_reduce,
    .reduce_scatter = reduce_scatter,
    .all_gather = all_gather,
    .all_to_all = all_to_all,
    .exchange = exchange,
    .wait = wait_for,
    .finish = finish,
};

static void prepare(ModuleHost given)
{
    host = given;
    int version = 0;
    ncclGetVersion(&version);
    snprintf(library_name, sizeof library_name, "NCCL %d.%d.%d", version / 10000,
             version / 100 % 100, version % 100);
}

__attribute__((visibility("default"))) const CollectivesModule troupe_collectives_module = {
    sizeof(Collectives), TROUPE_VERSION, &table, NULL, prepare};
