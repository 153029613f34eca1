#include "actors/roles/weight_sync.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "actors/roles/download.h"
#include "actors/roles/weight_parts.h"
#include "base/log.h"
#include "engines/models/flat.h"

typedef struct {
    SharedMemory memory;
    int64_t version; /* -1 while it holds none. */
    uint64_t checksum;
    SharedMemory host_copy; /* Of a GPU's memory, for generators on other hosts. */
    bool is_on_host;
} Slot;

/* The policy's slots, or a generator's mappings of them. */
struct Published {
    Slot *slots;
    int n;
    uint64_t owner;    /* When the policy loaded. It ends each address, as a pid may come again. */
    uint64_t checksum; /* These two are of what a generator computes from. */
    SharedAddress address;
};

static bool may_span_hosts(const Config *config)
{
    return config->cluster.launcher != LAUNCHER_LOCAL;
}

SyncRoute sync_route(const Config *config, Purpose purpose)
{
    const Placement *from = &config->policy.placement, *to = &config->generator.placement;
    if (!config_generates(config) || purpose == FOR_EVALUATION)
        return SYNC_NONE;
    if (from->device != to->device || from->precision != to->precision ||
        !parallel_replicates(from->parallel) || parallel_ranks(to->parallel) > 1)
        return SYNC_HOST;
    /* A GPU's recorded passes hold the weights' address, which must then not change. */
    if (may_span_hosts(config) || (to->device == DEVICE_CUDA && sync_slots(config) > 1))
        return SYNC_COPIED;
    return from->devices.first == to->devices.first ? SYNC_MAPPED : SYNC_COPIED;
}

int sync_slots(const Config *config)
{
    return config->rl.max_staleness + 1;
}

bool sync_borrows(const Actor *generator)
{
    /* A guest may number its GPUs otherwise than the run, and outlives the policy. */
    if (generator->guest &&
        (generator->fetches || generator->config.generator.placement.device == DEVICE_CUDA))
        return false;
    return sync_route(&generator->config, generator->purpose) == SYNC_MAPPED;
}

static bool goes_by_host(const Actor *actor)
{
    return sync_route(&actor->config, actor->purpose) == SYNC_HOST;
}

bool sync_is_in_place(const Config *config, Purpose purpose)
{
    SyncRoute route = sync_route(config, purpose);
    return (route == SYNC_MAPPED || route == SYNC_COPIED) && sync_slots(config) == 1 &&
           parallel_ranks(config->policy.placement.parallel) == 1;
}

size_t sync_published_bytes(const Actor *policy)
{
    int rank = actor_mesh(policy)->all.rank;
    if (goes_by_host(policy))
        return parts_bytes(policy, rank);
    return rank ? 0 : tensor_bytes(flat_unpadded_shape(policy->model));
}

/* The table whose share, attach and detach handle the published memory. */
static const Kernels *keeper(const Actor *actor)
{
    return goes_by_host(actor) ? &portable_kernels : actor->device->kernels;
}

static Tensor weights_in(const Actor *actor, const Slot *slot)
{
    return tensor_place(flat_unpadded_shape(actor->model), slot->memory.data, 0);
}

static uint64_t checksum_of(const Actor *actor, Tensor weights)
{
    uint64_t checksum = 0;
    actor->device->kernels->checksum(actor->device, &checksum, weights);
    return checksum;
}

static Slot *create_slots(Actor *actor)
{
    int n = sync_slots(&actor->config);
    actor->published = NEW(Published, 1);
    *actor->published = (Published){.slots = NEW(Slot, n), .n = n};
    for (int i = 0; i < n; i++)
        actor->published->slots[i].version = -1;
    return actor->published->slots;
}

static Slot *oldest_slot(const Published *p)
{
    Slot *oldest = p->slots;
    for (Slot *slot = p->slots; slot < p->slots + p->n; slot++)
        if (slot->version < oldest->version)
            oldest = slot;
    return oldest;
}

Status sync_share(Actor *policy, Error *err)
{
    if (sync_route(&policy->config, policy->purpose) == SYNC_NONE)
        return OK;
    Slot *slots = create_slots(policy);
    size_t bytes = sync_published_bytes(policy);
    policy->published->owner = (uint64_t)(unix_seconds() * 1e6);
    for (int i = 0; i < policy->published->n && bytes; i++)
        TRY(keeper(policy)->share(policy->device, &slots[i].memory, bytes, err));
    if (sync_is_in_place(&policy->config, policy->purpose))
        model_borrow(policy->model, slots->memory.data);
    return OK;
}

static void fill_slot(Actor *policy, Slot *slot)
{
    if (goes_by_host(policy)) {
        slot->checksum = parts_fill(policy, slot->memory.data);
    } else if (slot->memory.data) {
        if (!sync_is_in_place(&policy->config, policy->purpose))
            flat_copy_unpadded(policy->model, weights_in(policy, slot));
        slot->checksum = checksum_of(policy, weights_in(policy, slot));
    }
    slot->is_on_host = false;
    slot->version = policy->version;
}

static Status copy_to_host(Actor *policy, Slot *slot, Error *err)
{
    if (!slot->host_copy.data)
        TRY(portable_kernels.share(policy->device, &slot->host_copy, slot->memory.bytes, err));
    LAUNCH(policy->device, download, slot->host_copy.data, weights_in(policy, slot));
    slot->is_on_host = true;
    return OK;
}

static WeightPart part_in(const SharedMemory *memory, uint64_t checksum)
{
    return (WeightPart){host_mark(), (int32_t)getpid(), memory->handle, (int64_t)memory->bytes,
                        checksum};
}

/* Each rank learns where the others' lie, so that any one's reply names them all. */
static void describe_parts(const Actor *policy, const Slot *slot, PublishedWeights *out)
{
    const Mesh *mesh = actor_mesh(policy);
    WeightPart own = part_in(&slot->memory, slot->checksum);
    WeightPart *parts = group_collect(&mesh->all, &own, sizeof own);
    out->parts = text_from((const char *)parts, (size_t)mesh->all.size * sizeof own);
    for (int rank = 0; rank < mesh->all.size; rank++) {
        out->bytes += parts[rank].bytes;
        out->checksum =
            XXH3_64bits_withSeed(&parts[rank].checksum, sizeof(uint64_t), out->checksum);
    }
    free(parts);
}

static Status describe_whole(Actor *policy, Slot *slot, bool to_host, PublishedWeights *out,
                             Error *err)
{
    bool on_gpu = policy->config.policy.placement.device == DEVICE_CUDA;
    if (on_gpu && to_host && !slot->is_on_host)
        TRY(copy_to_host(policy, slot, err));
    shared_address_write(&slot->memory, out);
    text_appendf(&out->address, "@%" PRIx64, policy->published->owner);
    out->checksum = slot->checksum;
    WeightPart part = part_in(on_gpu ? &slot->host_copy : &slot->memory, slot->checksum);
    if (on_gpu && !slot->is_on_host)
        part.bytes = 0;
    out->parts = text_from((const char *)&part, sizeof part);
    return OK;
}

Status sync_publish_request(Actor *policy, const Message *request, PublishedWeights *out,
                            Error *err)
{
    const Published *p = policy->published;
    if (!p)
        return failure(err, "asked to publish, but the run has no generator");
    if (sync_is_in_place(&policy->config, policy->purpose))
        TRY(actor_check_version(policy, request, err));
    Slot *slot = p->slots;
    while (slot < p->slots + p->n && (slot->version < 0 || slot->version != request->version))
        slot++;
    if (slot == p->slots + p->n) {
        TRY(actor_check_version(policy, request, err));
        slot = oldest_slot(p);
        fill_slot(policy, slot);
    }
    if (goes_by_host(policy))
        describe_parts(policy, slot, out);
    else if (slot->memory.data)
        return describe_whole(policy, slot, request->to_host, out, err);
    return OK;
}

/* Mappings are kept, since the policy fills the same few slots again and again. */
static Status attach(Actor *generator, const PublishedWeights *weights, Slot **out, Error *err)
{
    SharedAddress address;
    char *mark = shared_address_read(weights, &address) ? strchr(address.text, '@') : NULL;
    if (!mark)
        return failure(err, "the published weights have no address");
    *mark = '\0';
    uint64_t owner = strtoull(mark + 1, NULL, 16);
    if (generator->published->owner != owner) {
        sync_detach(generator);
        create_slots(generator);
        generator->published->owner = owner;
    }
    const Published *p = generator->published;
    for (*out = p->slots; *out < p->slots + p->n; ++*out)
        if ((*out)->memory.data && string_is((*out)->memory.address.text, address.text))
            return OK;
    *out = oldest_slot(p);
    keeper(generator)->detach(generator->device, &(*out)->memory);
    return keeper(generator)->attach(generator->device, &(*out)->memory, &address,
                                     (size_t)weights->bytes, err);
}

static Status verify(const Actor *generator, const PublishedWeights *weights, Error *err)
{
    if (checksum_of(generator, generator->model->weights) != weights->checksum)
        return failure(err, "they fail their checksum");
    return OK;
}

static Status adopt_shared(Actor *generator, const PublishedWeights *weights, int64_t version,
                           Error *err)
{
    Slot *slot;
    TRY(attach(generator, weights, &slot, err));
    slot->version = version;
    if (sync_borrows(generator))
        model_borrow(generator->model, slot->memory.data);
    else
        LAUNCH(generator->device, copy, generator->model->weights, weights_in(generator, slot));
    return verify(generator, weights, err);
}

static Status store_piece(void *generator, int64_t offset, const Text *bytes, Error *err UNUSED)
{
    const Actor *actor = generator;
    Tensor piece = tensor_shape(BYTES, 1, (int)bytes->length);
    device_upload(actor->device, tensor_place(piece, actor->model->weights.data, (size_t)offset),
                  bytes->data);
    return OK;
}

static Status adopt_fetched(Actor *generator, const PublishedWeights *weights, int64_t version,
                            Error *err)
{
    Download download = {
        .version = version, .bytes = weights->bytes, .sink = store_piece, .context = generator};
    TRY(download_run(generator->line, &download, err));
    return verify(generator, weights, err);
}

static Status adopt_whole(Actor *generator, const PublishedWeights *weights, int64_t version,
                          Error *err)
{
    if (generator->fetches)
        return adopt_fetched(generator, weights, version, err);
    if (!may_span_hosts(&generator->config))
        return adopt_shared(generator, weights, version, err);
    /* Even on one host, containers or a launcher's isolation of GPUs may keep the two apart. */
    WeightPart part;
    bool is_near = published_part(weights, 0, &part) && part.host == host_mark();
    if (is_near && adopt_shared(generator, weights, version, err) == OK)
        return OK;
    return adopt_fetched(generator, weights, version, err);
}

static bool holds(const Actor *generator, const PublishedWeights *weights, int64_t version)
{
    const Published *p = generator->published;
    if (generator->version != version || version < 0 || p->checksum != weights->checksum)
        return false;
    /* What it maps of a policy that has since died may have been written over. */
    return !sync_borrows(generator) || string_is(p->address.text, weights->address.data);
}

Status sync_adopt(Actor *generator, const PublishedWeights *weights, int64_t version, Error *err)
{
    if (!generator->published)
        create_slots(generator);
    if (holds(generator, weights, version))
        return OK;
    generator->version = -1;
    bool in_parts = goes_by_host(generator);
    if (!in_parts && (size_t)weights->bytes != tensor_bytes(generator->model->weights))
        return failure(err, "the published weights are not of this model");
    Status status = in_parts ? parts_take(generator, weights, version, err)
                             : adopt_whole(generator, weights, version, err);
    if (mesh_agree(actor_mesh(generator), status, err)) {
        generator->unreachable = true;
        sync_detach(generator);
        return error_wrap(FAILED, err, "cannot take version %lld of the weights",
                          (long long)version);
    }
    generator->version = version;
    generator->published->checksum = weights->checksum;
    shared_address_read(weights, &generator->published->address);
    return OK;
}

void sync_detach(Actor *actor)
{
    Published *p = actor->published;
    if (!p)
        return;
    for (Slot *slot = p->slots; slot < p->slots + p->n; slot++) {
        keeper(actor)->detach(actor->device, &slot->memory);
        portable_kernels.detach(actor->device, &slot->host_copy);
    }
    free(p->slots);
    free(p);
    actor->published = NULL;
}
