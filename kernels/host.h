/* The table's memory entries, for every back end that computes in host memory. */
#pragma once

#include "kernels/device.h"

void host_stop(Device *device);
Status host_allocate(Device *device, void **out, size_t bytes, bool scratch, Error *err);
void host_release(Device *device, void *data, size_t bytes);
/* These three make no use of the device. */
Status host_share(Device *device, SharedMemory *out, size_t bytes, Error *err);
Status host_attach(Device *device, SharedMemory *out, const SharedAddress *address, size_t bytes,
                   Error *err);
void host_detach(Device *device, SharedMemory *memory);
void host_upload(Device *device, Tensor to, const void *host);
void host_download(Device *device, void *host, Tensor from);
void host_checksum(Device *device, uint64_t *host, Tensor x);
void host_zero(Device *device, Tensor x);
void host_copy(Device *device, Tensor to, Tensor from);
void host_copy_columns(Device *device, Tensor to, int to_first, Tensor from, int from_first,
                       int count);
void host_rotary_angles(Device *device, Tensor angles, Tensor positions, Tensor frequencies);

#define HOST_KERNELS                                                                            \
    .logit_multiple = 1, .micro_batch_tokens = 512, .head_rows = 128, .staging_bytes = 1 << 20, \
    .stop = host_stop, .allocate = host_allocate, .release = host_release, .share = host_share, \
    .attach = host_attach, .detach = host_detach, .upload = host_upload,                        \
    .download = host_download, .checksum = host_checksum, .zero = host_zero,                    \
    .copy_columns = host_copy_columns, .rotary_angles = host_rotary_angles

/* Scratch for one kernel call, with unspecified content. Not for use inside a parallel loop. */
float *host_workspace(Device *device, size_t floats);

static inline float *row_of(Tensor tensor, int row)
{
    return (float *)tensor.data + (size_t)row * (size_t)tensor.cols;
}

static inline int32_t *ids_of_row(Tensor ids, int row)
{
    return (int32_t *)ids.data + (size_t)row * (size_t)ids.cols;
}

static inline const float *logits_of_row(Tensor logits, int row)
{
    return (float *)logits.data + (size_t)row * (size_t)(logits.cols + logits.padding);
}

/* Waking threads costs microseconds, so small jobs stay on the caller's. */
static inline int threads_for(const Device *device, size_t operations)
{
    return operations < 65536 ? 1 : device->threads;
}

#define PRAGMA(text) _Pragma(#text)
/* Put before a loop whose iterations write disjoint outputs. */
#define PARALLEL_FOR(device, operations) \
    PRAGMA(omp parallel for schedule(guided) num_threads(threads_for(device, operations)))
/* The same, for few iterations of uneven cost. */
#define PARALLEL_TASKS(device, operations) \
    PRAGMA(omp parallel for schedule(dynamic) num_threads(threads_for(device, operations)))
