/* The table of collectives: NCCL on GPUs, MPI on CPUs.
 *
 * A collective starts once the kernels launched before it have run, and may still be under way when
 * its call returns, so that later kernels overlap it. Its tensors are off limits until `wait`.
 * All ranks call in one global order, so a back end may run collectives one after another.
 * None may be part of a recording.
 *
 * The first failure stays, makes every later call do nothing, and shows in `finish`. */
#pragma once

#include "kernels/kernels.h"

typedef struct World World;     /* All ranks of one actor. */
typedef struct Channel Channel; /* Some of them. It ends with its world. */
typedef int64_t Transfer;       /* A collective under way; 0 is none. */

/* What rank 0 makes, and the others need in order to find it. */
typedef struct {
    unsigned char bytes[128];
} WorldId;

typedef struct {
    int rank, size;
    WorldId id;
    double timeout; /* Seconds that any one wait may take. */
} WorldSpec;

/* Sent to, or received from, a rank of the channel. Those between two ranks match in order. */
typedef struct {
    Tensor tensor;
    int peer;
    bool is_sent;
} Parcel;

typedef struct {
    const char *name; /* The library's, with its version. */
    Status (*make_id)(WorldId *out, Error *err);
    Status (*join)(World **out, Device *, const WorldSpec *, Error *err);
    void (*leave)(World *); /* Does not wait for ranks that have died. */
    /* Every rank calls it. Those of one colour get a channel, in which they keep their order. */
    Status (*split)(World *, Channel **out, int colour, Error *err);

    /* Tensors are flat runs of `size` elements, which may exceed 2^31. Sums take F32, I32 and the
     * device's type. They repeat bit for bit, and all ranks get the same bits.
     *
     * A `whole` is one equal `part` for each rank, and this rank's `part` may be its own in it. */
    Transfer (*all_reduce)(Channel *, Tensor x);
    Transfer (*reduce_scatter)(Channel *, Tensor part, Tensor whole);
    Transfer (*all_gather)(Channel *, Tensor whole, Tensor part);
    /* Part j of rank i's `from` becomes part i of rank j's `to`. They do not overlap. */
    Transfer (*all_to_all)(Channel *, Tensor to, Tensor from);
    Transfer (*exchange)(Channel *, const Parcel *parcels, int count);

    /* Later kernels and downloads come after this transfer and all that began before it. */
    void (*wait)(World *, Transfer);
    Status (*finish)(World *, Error *err); /* Waits for all. */
} Collectives;

/* Loads the back end that suits a device's kernels. BAD_INPUT says what to install. */
Status collectives_find(const Collectives **out, const Kernels *kernels, Error *err);
