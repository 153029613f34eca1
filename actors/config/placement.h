/* Where and how a role computes. */
#pragma once

#include <stdint.h>

#include "engines/parallel/parallel.h"

typedef enum { DEVICE_AUTO, DEVICE_CPU, DEVICE_CUDA } DeviceChoice;
typedef enum { PRECISION_AUTO, PRECISION_FP32, PRECISION_BF16, PRECISION_FP16 } Precision;
typedef enum { OFFLOAD_AUTO, OFFLOAD_NONE, OFFLOAD_IDLE, OFFLOAD_OPTIMIZER } Offload;

/* What the words `auto` and `all` stand for in an integer key. */
enum { AUTO = 0, ALL = INT32_MAX };

enum { MAX_REPLICAS = 1024, MAX_RANKS = 1024, MAX_PIPELINE = 64, MAX_LISTED_GPUS = 1024 };
enum { MAX_NODES = 512, CARDS_A_NODE = 64 };

/* A card is one GPU of one node, as one number. */
static inline int card_at(int node, int gpu)
{
    return node * CARDS_A_NODE + gpu;
}

static inline int card_node(int card)
{
    return card / CARDS_A_NODE;
}

static inline int card_gpu(int card)
{
    return card % CARDS_A_NODE;
}

/* Cards that the first replica's ranks take in turn, then the next one's. A count of 0 is not set.
 */
typedef struct {
    int first, count;
    int16_t later[MAX_LISTED_GPUS - 1];
} GpuRange;

static inline int gpu_range_at(const GpuRange *gpus, int seat)
{
    int index = gpus->count ? seat % gpus->count : 0;
    return index ? gpus->later[index - 1] : gpus->first;
}

/* What every role has. After loading, device, precision and threads hold the role's own value or
 * else the run's. */
typedef struct {
    DeviceChoice device;
    Precision precision;
    int threads;            /* Or AUTO. */
    int micro_batch_tokens; /* Or AUTO. */
    GpuRange devices;
    Offload offload;
    Parallel parallel;
    int replicas; /* Of a generator, reference or reward. */
} Placement;

static inline bool parallel_equal(Parallel a, Parallel b)
{
    return a.data == b.data && a.tensor == b.tensor && a.pipeline == b.pipeline &&
           a.context == b.context && a.virtual_stages == b.virtual_stages && a.zero == b.zero &&
           parallel_expert_groups(a) == parallel_expert_groups(b);
}

/* With only that rank's card. */
static inline Placement placement_of_rank(const Placement *replica, int rank)
{
    Placement own = *replica;
    own.devices = (GpuRange){gpu_range_at(&replica->devices, rank), replica->devices.count > 0};
    return own;
}

const char *precision_name(Precision precision);
