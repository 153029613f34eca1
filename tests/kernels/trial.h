/* One run of a kernel case on one back end: seeded inputs in, every output collected. */
#pragma once

#include <stdlib.h>

#include "base/random.h"
#include "kernels/device.h"
#include "tests/unit.h"

enum { MAX_TENSORS = 64 };

typedef struct {
    Device *device;
    uint64_t seed, counter;
    Tensor tensors[MAX_TENSORS]; /* Allocated apart, so that the sanitizers see an overrun. */
    int n_tensors;
    float *results;
    size_t n_results, capacity;
} Trial;

static inline Trial trial_begin(const Kernels *kernels, int threads, uint64_t seed)
{
    return (Trial){.device = device_create(kernels, threads), .seed = seed};
}

static inline void trial_end(Trial *t)
{
    for (int i = 0; i < t->n_tensors; i++)
        device_release(t->device, &t->tensors[i]);
    device_destroy(t->device);
    free(t->results);
}

static inline int pick(Trial *t, int low, int high)
{
    return low + (int)(random_bits(t->seed, t->counter++) % (uint64_t)(high - low + 1));
}

static inline Tensor zeros(Trial *t, Tensor shape)
{
    Error err;
    assert_true(t->n_tensors < MAX_TENSORS);
    assert_ok(device_allocate(t->device, &shape, &err));
    return t->tensors[t->n_tensors++] = shape;
}

static inline Tensor given(Trial *t, Tensor shape, const void *host)
{
    Tensor tensor = zeros(t, shape);
    if (tensor.packed)
        LAUNCH(t->device, import_rows, tensor, 0, tensor.rows, host);
    else
        LAUNCH(t->device, upload, tensor, host);
    return tensor;
}

static inline Tensor noise_of(Trial *t, Tensor shape, float deviation)
{
    size_t n = (size_t)shape.rows * (size_t)shape.cols;
    float *host = NEW(float, n);
    for (size_t i = 0; i < n; i++)
        host[i] = (random_uniform(t->seed, t->counter++) - 0.5F) * 3.46F * deviation;
    Tensor tensor = given(t, shape, host);
    free(host);
    return tensor;
}

static inline Tensor noise(Trial *t, int rows, int cols, float deviation)
{
    return noise_of(t, tensor_shape(F32, rows, cols), deviation);
}

static inline Tensor weight_noise(Trial *t, int rows, int cols, float deviation)
{
    return noise_of(t, device_packed_shape(t->device, rows, cols), deviation);
}

static inline Tensor random_ids(Trial *t, int n, int limit)
{
    int32_t *ids = NEW(int32_t, n);
    for (int i = 0; i < n; i++)
        ids[i] = pick(t, 0, limit - 1);
    Tensor tensor = given(t, tensor_shape(I32, n, 1), ids);
    free(ids);
    return tensor;
}

/* Appends a tensor to the results, and returns where it starts there. */
static inline size_t collect(Trial *t, Tensor x)
{
    size_t first = t->n_results;
    t->n_results += (size_t)x.rows * (size_t)x.cols * dtype_bytes(x.dtype) / sizeof(float);
    RESERVE(t->results, t->capacity, t->n_results);
    if (x.packed)
        LAUNCH(t->device, export_rows, t->results + first, x, 0, x.rows);
    else if (x.size)
        LAUNCH(t->device, download, t->results + first, x);
    for (size_t i = first; i < t->n_results && x.dtype == I32; i++) {
        int32_t id;
        memcpy(&id, &t->results[i], sizeof id);
        t->results[i] = (float)id;
    }
    return first;
}
