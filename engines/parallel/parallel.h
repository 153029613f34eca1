/* How an actor's model and batch are spread over its ranks. Ranks count through tensor first, then
 * context, data and pipeline, so that those that talk most are neighbours. */
#pragma once

#include <stdbool.h>

typedef struct {
    int data, tensor, pipeline, context;
    int virtual_stages; /* Runs of blocks on each pipeline rank. */
    int zero; /* Among data and context ranks: 1 shards moments, 2 gradients too, 3 weights too. */
    int expert; /* Groups of the other ranks, each with its own experts. 0 counts as 1. */
} Parallel;

#define PARALLEL_ALONE ((Parallel){1, 1, 1, 1, 1, 0, 1})

typedef struct {
    int data, tensor, pipeline, context;
} Coordinates;

/* Along which axis tensor ranks divide a matrix [outputs, inputs]. */
typedef enum { SPLIT_NONE, SPLIT_OUTPUTS, SPLIT_INPUTS } Split;

/* Some consecutive rows, columns or blocks. */
typedef struct {
    int first, count;
} Share;

static inline int parallel_ranks(Parallel p)
{
    return p.data * p.tensor * p.pipeline * p.context;
}

static inline int parallel_expert_groups(Parallel p)
{
    return p.expert > 1 ? p.expert : 1;
}

/* The tensor ranks form as many of those groups as they can. */
static inline int parallel_tensor_groups(Parallel p)
{
    int groups = parallel_expert_groups(p);
    for (int other = p.tensor, rest; other; groups = other, other = rest)
        rest = groups % other;
    return groups;
}

/* For the rest, so many neighbouring data and context ranks hold different experts, and send each
 * other rows. */
static inline int parallel_expert_peers(Parallel p)
{
    return parallel_expert_groups(p) / parallel_tensor_groups(p);
}

static inline Coordinates parallel_coordinates(Parallel p, int rank)
{
    return (Coordinates){.tensor = rank % p.tensor,
                         .context = rank / p.tensor % p.context,
                         .data = rank / (p.tensor * p.context) % p.data,
                         .pipeline = rank / (p.tensor * p.context * p.data)};
}

/* Among the data and context ranks. */
static inline int parallel_replica(Parallel p, int rank)
{
    return rank / p.tensor % (p.data * p.context);
}

/* Whether every rank holds all the weights. */
static inline bool parallel_replicates(Parallel p)
{
    return p.tensor == 1 && p.pipeline == 1 && p.expert <= 1 &&
           (p.zero < 3 || p.data * p.context == 1);
}

/* One of `parts` nearly equal shares. The last is never smaller than another. */
static inline Share share_of(int total, int parts, int index)
{
    int first = (int)((long long)total * index / parts);
    return (Share){first, (int)((long long)total * (index + 1) / parts) - first};
}

static inline Share share_overlap(Share a, Share b)
{
    int first = a.first > b.first ? a.first : b.first;
    int end = a.first + a.count < b.first + b.count ? a.first + a.count : b.first + b.count;
    return (Share){first, end > first ? end - first : 0};
}
