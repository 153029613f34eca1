/* One rank's place among its actor's ranks, and the groups that it talks in. */
#pragma once

#include "engines/parallel/parallel.h"
#include "kernels/collectives.h"
#include "kernels/device.h"

typedef struct Mesh Mesh;

typedef struct {
    const Mesh *mesh;
    Channel *channel;
    int rank, size;
} Group;

struct Mesh {
    Parallel layout;
    Device *device;
    const Collectives *collectives; /* NULL if it talks to nobody. */
    World *world;
    Group all, data, tensor, context, pipeline;
    Group sequence; /* Context x tensor: between blocks, each has some of the rows. */
    Group replicas; /* Data x context: they train the same weights. */
    Group ends;     /* The first and the last pipeline stage, which tie their embeddings. */
    /* The replicas again, in two directions: those with other experts, and those with the same. */
    Group expert_peers, expert_replicas;
    int n_channels; /* That those groups have between them. */
    Tensor staging; /* That the host's values pass through. */
};

extern const Mesh MESH_ALONE;

/* Every rank calls it. Destroy *out even after a failure. */
Status mesh_join(Mesh **out, const Collectives *collectives, Device *device, Parallel layout,
                 const WorldSpec *spec, Error *err);
/* Takes the memory that this rank would on a shape-only device, and talks to nobody. */
Mesh *mesh_imagine(Device *shapes, Parallel layout, int rank);
void mesh_destroy(Mesh *mesh); /* Accepts NULL. */

/* Waits for all transfers. After a failure the ranks are out of step, and must start afresh. */
Status mesh_finish(const Mesh *mesh, Error *err);
/* Every rank gets the status and message of the first that has failed, if any has. */
Status mesh_agree(const Mesh *mesh, Status status, Error *err);
void mesh_wait(const Mesh *mesh, Transfer transfer);

/* Rank 0 alone writes files. */
static inline bool mesh_leads(const Mesh *mesh)
{
    return mesh->all.rank == 0;
}

/* Every rank gets the status of a call that only rank 0 makes. */
#define ON_RANK_0(mesh, call, err) mesh_agree((mesh), mesh_leads(mesh) ? (call) : OK, (err))

static inline Share group_share(const Group *group, int total)
{
    return share_of(total, group->size, group->rank);
}

/* The table's collectives. In a group of one they copy, or do nothing. */
Transfer group_all_reduce(const Group *group, Tensor x);
Transfer group_reduce_scatter(const Group *group, Tensor part, Tensor whole);
Transfer group_all_gather(const Group *group, Tensor whole, Tensor part);
Transfer group_all_to_all(const Group *group, Tensor to, Tensor from);
Transfer group_exchange(const Group *group, const Parcel *parcels, int count);
Tensor group_own_part(const Group *group, Tensor whole); /* Flat. */

/* Gives all ranks every 32-bit word of the host's, bit for bit, where all but one have zeros. */
void group_merge(const Group *group, void *words, size_t bytes);
/* Every rank's `bytes` of the host's, in rank order. The caller frees them. */
void *group_collect(const Group *group, const void *own, size_t bytes);
