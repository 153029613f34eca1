#include "actors/roles/weight_sync.h"

#include <string.h>

#include "engines/models/segment.h"

SyncRoute sync_route(const Config *config, Purpose purpose)
{
    const Placement *from = &config->policy.placement, *to = &config->generator.placement;
    if (!config_generates(config) || purpose == FOR_EVALUATION)
        return SYNC_NONE;
    if (from->device != to->device || from->precision != to->precision)
        return SYNC_HOST;
    return from->devices.first == to->devices.first ? SYNC_MAPPED : SYNC_COPIED;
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

static Tensor published_tensor(const Actor *actor)
{
    Tensor plain = {.size = actor->published.bytes, .dtype = BYTES};
    return tensor_place(goes_by_host(actor) ? plain : actor->model->weights, actor->published.data,
                        0);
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
static Status move_plain(const Actor *actor, bool import, Error *err)
{
    const Model *model = actor->model;
    float *cursor = actor->published.data;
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

Status sync_share(Actor *policy, Error *err)
{
    if (sync_route(&policy->config, policy->purpose) == SYNC_NONE)
        return OK;
    return keeper(policy)->share(policy->device, &policy->published, sync_published_bytes(policy),
                                 err);
}

Status sync_publish(Actor *policy, PublishedWeights *out, Error *err)
{
    if (!policy->published.data)
        return failure(err, "asked to publish, but the run has no generator");
    if (goes_by_host(policy)) {
        TRY(move_plain(policy, false, err));
        out->checksum = checksum_of(policy, published_tensor(policy));
    } else {
        LAUNCH(policy->device, copy, published_tensor(policy), policy->model->weights);
        out->checksum = checksum_of(policy, policy->model->weights);
    }
    shared_address_write(&policy->published, out);
    return OK;
}

static Status attach(Actor *actor, const PublishedWeights *weights, Error *err)
{
    SharedAddress address;
    size_t bytes = sync_published_bytes(actor);
    if (!shared_address_read(weights, &address) || (size_t)weights->bytes != bytes)
        return failure(err, "the published weights are not of this model");
    if (actor->published.data && string_is(address.text, actor->published.address.text))
        return OK;
    sync_detach(actor);
    return keeper(actor)->attach(actor->device, &actor->published, &address, bytes, err);
}

Status sync_adopt(Actor *generator, const PublishedWeights *weights, int64_t version, Error *err)
{
    Model *model = generator->model;
    SyncRoute route = sync_route(&generator->config, generator->purpose);
    generator->version = -1;
    TRY(attach(generator, weights, err));
    Tensor published = published_tensor(generator);
    if (route == SYNC_MAPPED)
        model_borrow(model, published.data);
    else if (route == SYNC_COPIED)
        LAUNCH(generator->device, copy, model->weights, published);
    else
        TRY(move_plain(generator, true, err));
    if (checksum_of(generator, route == SYNC_HOST ? published : model->weights) !=
        weights->checksum)
        return failure(err, "version %lld of the weights fails its checksum", (long long)version);
    generator->version = version;
    return OK;
}

void sync_detach(Actor *actor)
{
    if (actor->published.data)
        keeper(actor)->detach(actor->device, &actor->published);
}
