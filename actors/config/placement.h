/* Where and how a role computes. */
#pragma once

#include <stdint.h>

#include "engines/parallel/parallel.h"

typedef enum { DEVICE_AUTO, DEVICE_CPU, DEVICE_CUDA } DeviceChoice;
typedef enum { PRECISION_AUTO, PRECISION_FP32, PRECISION_BF16, PRECISION_FP16 } Precision;
typedef enum { OFFLOAD_AUTO, OFFLOAD_NONE, OFFLOAD_IDLE, OFFLOAD_OPTIMIZER } Offload;

/* What the words `auto` and `all` stand for in an integer key. */
enum { AUTO = 0, ALL = INT32_MAX };

enum { MAX_REPLICAS = 1024, MAX_LISTED_GPUS = 64 };

/* GPUs of this host, which replicas take in turn. A count of 0 is not set. */
typedef struct {
    int first, count;
    int16_t later[MAX_LISTED_GPUS - 1];
} GpuRange;

static inline int gpu_range_at(const GpuRange *gpus, int replica)
{
    int index = gpus->count ? replica % gpus->count : 0;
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

const char *precision_name(Precision precision);
