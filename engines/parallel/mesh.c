#include "engines/parallel/mesh.h"

#include <stdlib.h>
#include <string.h>

enum { TENSOR = 1, CONTEXT = 2, DATA = 4, PIPELINE = 8, ALL_AXES = 15 };

const Mesh MESH_ALONE = {.layout = {1, 1, 1, 1, 1, 0, 1},
                         .all = {&MESH_ALONE, .size = 1},
                         .data = {&MESH_ALONE, .size = 1},
                         .tensor = {&MESH_ALONE, .size = 1},
                         .context = {&MESH_ALONE, .size = 1},
                         .pipeline = {&MESH_ALONE, .size = 1},
                         .sequence = {&MESH_ALONE, .size = 1},
                         .replicas = {&MESH_ALONE, .size = 1},
                         .ends = {&MESH_ALONE, .size = 1},
                         .expert_peers = {&MESH_ALONE, .size = 1},
                         .expert_replicas = {&MESH_ALONE, .size = 1}};

typedef struct {
    Mesh *mesh;
    int rank;
    /* By the axes that they span. A channel takes buffers on a GPU, so equal groups share one. */
    Channel *channels[ALL_AXES + 1];
    unsigned formed; /* A bit for each of those. */
} Forming;

/* Of the ranks that differ from this one only along `axes`. */
static Status form(Forming *f, Group *group, int axes, Error *err)
{
    Parallel p = f->mesh->layout;
    Coordinates at = parallel_coordinates(p, f->rank);
    const struct {
        int axis, index, size;
    } steps[] = {{PIPELINE, at.pipeline, p.pipeline},
                 {DATA, at.data, p.data},
                 {CONTEXT, at.context, p.context},
                 {TENSOR, at.tensor, p.tensor}};
    int colour = 0, spanned = 0;
    *group = (Group){f->mesh, .size = 1};
    for (size_t i = 0; i < LENGTH(steps); i++) {
        bool spans = axes & steps[i].axis && steps[i].size > 1;
        int *number = spans ? &group->rank : &colour;
        *number = *number * steps[i].size + steps[i].index;
        group->size *= spans ? steps[i].size : 1;
        spanned |= spans ? steps[i].axis : 0;
    }
    if (spanned && f->mesh->collectives && !f->channels[spanned])
        TRY(f->mesh->collectives->split(f->mesh->world, &f->channels[spanned], colour, err));
    group->channel = f->channels[spanned];
    f->formed |= 1U << spanned;
    return OK;
}

static Status form_ends(Mesh *mesh, Error *err)
{
    const Group *stages = &mesh->pipeline;
    mesh->ends = *stages;
    if (stages->size <= 2)
        return OK;
    bool is_last = stages->rank == stages->size - 1, is_end = is_last || stages->rank == 0;
    int rank = mesh->all.rank, colour = is_end ? rank % (mesh->all.size / stages->size) : rank;
    mesh->ends = (Group){mesh, .rank = is_last, .size = is_end ? 2 : 1};
    return mesh->collectives
               ? mesh->collectives->split(mesh->world, &mesh->ends.channel, colour, err)
               : OK;
}

static Status form_expert_groups(Mesh *mesh, Error *err)
{
    const Group *replicas = &mesh->replicas;
    int peers = parallel_expert_peers(mesh->layout), own = replicas->rank % peers;
    assert(replicas->size % peers == 0);
    if (peers == 1 || peers == replicas->size) {
        Group alone = {mesh, .size = 1};
        mesh->expert_peers = peers == 1 ? alone : *replicas;
        mesh->expert_replicas = peers == 1 ? *replicas : alone;
        return OK;
    }
    mesh->expert_peers = (Group){mesh, .rank = own, .size = peers};
    mesh->expert_replicas =
        (Group){mesh, .rank = replicas->rank / peers, .size = replicas->size / peers};
    mesh->n_channels += 2;
    if (!mesh->collectives)
        return OK;
    /* A group's colour is its first rank. */
    int rank = mesh->all.rank, stride = mesh->tensor.size;
    TRY(mesh->collectives->split(mesh->world, &mesh->expert_peers.channel, rank - own * stride,
                                 err));
    return mesh->collectives->split(mesh->world, &mesh->expert_replicas.channel,
                                    rank - (replicas->rank - own) * stride, err);
}

static Status form_groups(Mesh *mesh, int rank, Error *err)
{
    Forming f = {mesh, rank};
    TRY(form(&f, &mesh->all, ALL_AXES, err));
    TRY(form(&f, &mesh->data, DATA, err));
    TRY(form(&f, &mesh->tensor, TENSOR, err));
    TRY(form(&f, &mesh->context, CONTEXT, err));
    TRY(form(&f, &mesh->pipeline, PIPELINE, err));
    TRY(form(&f, &mesh->sequence, CONTEXT | TENSOR, err));
    TRY(form(&f, &mesh->replicas, DATA | CONTEXT, err));
    TRY(form_ends(mesh, err));
    mesh->n_channels = __builtin_popcount(f.formed & ~1U) + (mesh->pipeline.size > 2);
    TRY(form_expert_groups(mesh, err));
    int words = mesh->device->kernels->staging_bytes / (int)sizeof(int32_t);
    mesh->staging = tensor_shape(I32, 1, mesh->all.size > 1 ? words : 0);
    return device_allocate_scratch(mesh->device, &mesh->staging, err);
}

Status mesh_join(Mesh **out, const Collectives *collectives, Device *device, Parallel layout,
                 const WorldSpec *spec, Error *err)
{
    assert(spec->size == parallel_ranks(layout));
    Mesh *mesh = *out = NEW(Mesh, 1);
    *mesh = (Mesh){layout, device, collectives};
    TRY(collectives->join(&mesh->world, device, spec, err));
    return form_groups(mesh, spec->rank, err);
}

Mesh *mesh_imagine(Device *shapes, Parallel layout, int rank)
{
    Error never;
    Mesh *mesh = NEW(Mesh, 1);
    *mesh = (Mesh){layout, shapes};
    form_groups(mesh, rank, &never);
    return mesh;
}

void mesh_destroy(Mesh *mesh)
{
    if (!mesh)
        return;
    if (mesh->world)
        mesh->collectives->leave(mesh->world);
    device_release(mesh->device, &mesh->staging);
    free(mesh);
}

Status mesh_finish(const Mesh *mesh, Error *err)
{
    return mesh->world ? mesh->collectives->finish(mesh->world, err) : OK;
}

Status mesh_agree(const Mesh *mesh, Status status, Error *err)
{
    if (mesh->all.size == 1)
        return status;
    Status *statuses = group_collect(&mesh->all, &status, sizeof status);
    int first = 0;
    while (first < mesh->all.size - 1 && statuses[first] == OK)
        first++;
    status = statuses[first];
    free(statuses);
    if (status) {
        Error cause = {0};
        if (first == mesh->all.rank)
            error_set(&cause, "%s", err->message);
        group_merge(&mesh->all, &cause, sizeof cause);
        *err = cause;
        if (first)
            error_prefix(err, "rank %d", first);
    }
    TRY(mesh_finish(mesh, err));
    return status;
}

void mesh_wait(const Mesh *mesh, Transfer transfer)
{
    if (transfer)
        mesh->collectives->wait(mesh->world, transfer);
}

/* A tensor without memory is a plan's. */
static bool talks(const Group *group, Tensor x)
{
    return group->size > 1 && x.data;
}

static Transfer keep(const Group *group, Tensor to, Tensor from)
{
    if (to.data && to.data != from.data)
        LAUNCH(group->mesh->device, copy, to, from);
    return 0;
}

Transfer group_all_reduce(const Group *group, Tensor x)
{
    return talks(group, x) ? group->mesh->collectives->all_reduce(group->channel, x) : 0;
}

Transfer group_reduce_scatter(const Group *group, Tensor part, Tensor whole)
{
    assert(whole.size == part.size * (size_t)group->size);
    return talks(group, part)
               ? group->mesh->collectives->reduce_scatter(group->channel, part, whole)
               : keep(group, part, whole);
}

Transfer group_all_gather(const Group *group, Tensor whole, Tensor part)
{
    assert(whole.size == part.size * (size_t)group->size);
    return talks(group, whole) ? group->mesh->collectives->all_gather(group->channel, whole, part)
                               : keep(group, whole, part);
}

Transfer group_all_to_all(const Group *group, Tensor to, Tensor from)
{
    assert(to.size == from.size);
    return talks(group, to) ? group->mesh->collectives->all_to_all(group->channel, to, from)
                            : keep(group, to, from);
}

Transfer group_exchange(const Group *group, const Parcel *parcels, int count)
{
    return count ? group->mesh->collectives->exchange(group->channel, parcels, count) : 0;
}

Tensor group_own_part(const Group *group, Tensor whole)
{
    size_t size = whole.size / (size_t)group->size;
    return tensor_run(whole, size * (size_t)group->rank, size);
}

void group_merge(const Group *group, void *words, size_t bytes)
{
    const Mesh *mesh = group->mesh;
    assert(bytes % sizeof(int32_t) == 0);
    for (size_t done = 0, total = bytes / sizeof(int32_t); group->size > 1 && done < total;) {
        Tensor staged = tensor_run(mesh->staging, 0, MIN(total - done, mesh->staging.size));
        LAUNCH(mesh->device, upload, staged, (int32_t *)words + done);
        mesh_wait(mesh, group_all_reduce(group, staged));
        LAUNCH(mesh->device, download, (int32_t *)words + done, staged);
        done += staged.size;
    }
}

void *group_collect(const Group *group, const void *own, size_t bytes)
{
    char *all = alloc_zeroed((size_t)group->size, bytes);
    memcpy(all + (size_t)group->rank * bytes, own, bytes);
    group_merge(group, all, (size_t)group->size * bytes);
    return all;
}
