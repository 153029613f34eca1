#include "actors/roles/weight_sync.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "actors/roles/download.h"
#include "base/log.h"
#include "engines/models/segment.h"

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

SyncRoute sync_route(const Config *config, Purpose purpose)
{
    const Placement *from = &config->policy.placement, *to = &config->generator.placement;
    if (!config_generates(config) || purpose == FOR_EVALUATION)
        return SYNC_NONE;
    if (from->device != to->device || from->precision != to->precision)
        return SYNC_HOST;
    /* A GPU's recorded passes hold the weights' address, which must then not change. */
    if (to->device == DEVICE_CUDA && sync_slots(config) > 1)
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

size_t sync_published_bytes(const Actor *actor)
{
    return goes_by_host(actor)
               ? size_product((size_t)model_unfrozen_count(actor->model), sizeof(float))
               : tensor_bytes(actor->model->weights);
}

/* The table whose share, attach, detach and checksum handle the published memory. */
static const Kernels *keeper(const Actor *actor)
{
    return goes_by_host(actor) ? &portable_kernels : actor->device->kernels;
}

static Tensor published_tensor(const Actor *actor, void *data)
{
    Tensor plain = {.size = sync_published_bytes(actor), .dtype = BYTES};
    return tensor_place(goes_by_host(actor) ? plain : actor->model->weights, data, 0);
}

static uint64_t checksum_of(const Actor *actor, Tensor weights)
{
    uint64_t checksum = 0;
    keeper(actor)->checksum(actor->device, &checksum, weights);
    return checksum;
}

static Status write_piece(void *cursor, size_t first UNUSED, size_t count, float *values,
                          Error *err UNUSED)
{
    float **at = cursor;
    memcpy(*at, values, count * sizeof *values);
    *at += count;
    return OK;
}

static Status read_piece(void *cursor, size_t first UNUSED, size_t count, float *values,
                         Error *err UNUSED)
{
    float **at = cursor;
    memcpy(values, *at, count * sizeof *values);
    *at += count;
    return OK;
}

/* The plain form is the tensors that are not frozen, as a checkpoint keeps them, one after another.
 */
static Status move_plain(const Actor *actor, float *cursor, bool import, Error *err)
{
    const Model *model = actor->model;
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *param = model->params[i];
        if (param->frozen)
            continue;
        for (const Segment *s = param->segments; s < param->segments + param->n_segments; s++)
            TRY(import ? segment_import(model, param, s, read_piece, &cursor, err)
                       : segment_export(model, param, s, write_piece, &cursor, err));
    }
    return OK;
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
    policy->published->owner = (uint64_t)(unix_seconds() * 1e6);
    for (int i = 0; i < policy->published->n; i++)
        TRY(keeper(policy)->share(policy->device, &slots[i].memory, sync_published_bytes(policy),
                                  err));
    return OK;
}

static Status fill_slot(Actor *policy, Slot *slot, Error *err)
{
    Tensor published = published_tensor(policy, slot->memory.data);
    slot->version = -1;
    slot->is_on_host = false;
    if (goes_by_host(policy))
        TRY(move_plain(policy, published.data, false, err));
    else
        LAUNCH(policy->device, copy, published, policy->model->weights);
    slot->checksum = checksum_of(policy, goes_by_host(policy) ? published : policy->model->weights);
    slot->version = policy->version;
    return OK;
}

static Status copy_to_host(Actor *policy, Slot *slot, Error *err)
{
    if (!slot->host_copy.data)
        TRY(portable_kernels.share(policy->device, &slot->host_copy, slot->memory.bytes, err));
    LAUNCH(policy->device, download, slot->host_copy.data,
           published_tensor(policy, slot->memory.data));
    slot->is_on_host = true;
    return OK;
}

Status sync_publish_request(Actor *policy, const Message *request, PublishedWeights *out,
                            Error *err)
{
    const Published *p = policy->published;
    if (!p)
        return failure(err, "asked to publish, but the run has no generator");
    Slot *slot = p->slots;
    while (slot < p->slots + p->n && (slot->version < 0 || slot->version != request->version))
        slot++;
    if (slot == p->slots + p->n) {
        TRY(actor_check_version(policy, request, err));
        slot = oldest_slot(p);
        TRY(fill_slot(policy, slot, err));
    }
    bool on_gpu = policy->config.policy.placement.device == DEVICE_CUDA && !goes_by_host(policy);
    if (on_gpu && request->to_host && !slot->is_on_host)
        TRY(copy_to_host(policy, slot, err));
    shared_address_write(&slot->memory, out);
    text_appendf(&out->address, "@%" PRIx64, p->owner);
    out->checksum = slot->checksum;
    if (!on_gpu || slot->is_on_host)
        text_appendf(&out->host_file, "%s", (on_gpu ? slot->host_copy : slot->memory).address.text);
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

/* `plain` is what came by the host's route, if that is the route. */
static Status verify(Actor *generator, float *plain, const PublishedWeights *weights, Error *err)
{
    Tensor taken = plain ? published_tensor(generator, plain) : generator->model->weights;
    if (checksum_of(generator, taken) != weights->checksum)
        return failure(err, "they fail their checksum");
    return plain ? move_plain(generator, plain, true, err) : OK;
}

static Status adopt_shared(Actor *generator, const PublishedWeights *weights, int64_t version,
                           Error *err)
{
    Slot *slot;
    TRY(attach(generator, weights, &slot, err));
    slot->version = version;
    if (sync_borrows(generator))
        model_borrow(generator->model, slot->memory.data);
    else if (!goes_by_host(generator))
        LAUNCH(generator->device, copy, generator->model->weights,
               published_tensor(generator, slot->memory.data));
    return verify(generator, goes_by_host(generator) ? slot->memory.data : NULL, weights, err);
}

typedef struct {
    Actor *generator;
    float *plain; /* On the host's route; otherwise pieces go straight into its weights. */
} Arrival;

static Status store_piece(void *arrival, int64_t offset, const Text *bytes, Error *err UNUSED)
{
    const Arrival *a = arrival;
    Tensor piece = tensor_shape(BYTES, 1, (int)bytes->length);
    if (a->plain)
        memcpy((char *)a->plain + offset, bytes->data, bytes->length);
    else
        device_upload(a->generator->device,
                      tensor_place(piece, a->generator->model->weights.data, (size_t)offset),
                      bytes->data);
    return OK;
}

static Status adopt_fetched(Actor *generator, const PublishedWeights *weights, int64_t version,
                            Error *err)
{
    size_t floats = (size_t)weights->bytes / sizeof(float);
    Arrival arrival = {generator, goes_by_host(generator) ? NEW(float, floats) : NULL};
    Download download = {
        .version = version, .bytes = weights->bytes, .sink = store_piece, .context = &arrival};
    Status status = download_run(generator->line, &download, err);
    if (status == OK)
        status = verify(generator, arrival.plain, weights, err);
    free(arrival.plain);
    return status;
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
    if ((size_t)weights->bytes != sync_published_bytes(generator))
        return failure(err, "the published weights are not of this model");
    if (generator->fetches ? adopt_fetched(generator, weights, version, err)
                           : adopt_shared(generator, weights, version, err)) {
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
