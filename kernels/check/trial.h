/* One run of a case on one device, and its seeded inputs. A case runs on the device under test,
 * then with the same draws on the reference, whose tensors are all F32 but hold values that were
 * rounded to the types asked for. So no draw may depend on a device's layout or results. */
#pragma once

#include "kernels/check/check.h"

typedef struct {
    float *values;
    DType dtype;
} Output;

struct Trial {
    Device *device;
    DType dtype; /* Of the device under test. */
    int seed;
    Effort effort;
    Trial *subject;   /* On the reference: the finished run on the device under test. */
    Verdict *verdict; /* On the device under test, as are the next three. */
    bool failed;
    bool guarded; /* GUARD_BYTES of NaN follow each tensor. */
    Text sizes;
    uint64_t draws;
    Device *abandoned; /* After a failure, `device` is shape-only and this is the real one. */
    Tensor *allocations;
    void **host_blocks;
    Output *outputs;
    size_t n_allocations, n_host_blocks, n_outputs;
    size_t allocation_room, host_block_room, output_room;
};

enum { GUARD_BYTES = 1024 };
static const Tensor NONE;

void trial_end(Trial *t);
/* Says what was drawn, for the first failure's message. */
void describe(Trial *t, const char *format, ...) PRINTF_LIKE(2);
/* Reports a failure unless `holds`, which it returns. */
bool require(Trial *t, bool holds, const char *format, ...) PRINTF_LIKE(3);
/* Waits for the device. If that has failed, the rest of the case computes nothing. */
bool survives(Trial *t, const char *doing);

/* Zeroed host memory that lasts as long as the trial. */
void *host_block(Trial *t, size_t count, size_t size) __attribute__((returns_nonnull));
#define HOST(t, type, count) ((type *)host_block((t), (size_t)(count), sizeof(type)))

int pick(Trial *t, int low, int high);
/* A multiple of 8 on even seeds, which kernels may move as vectors, and odd on the others. */
int pick_width(Trial *t, int low, int high);
float uniform(Trial *t);
Tensor maybe(Trial *t, Tensor x);
float round_to(DType dtype, float x);

Tensor zeros(Trial *t, Tensor shape);
/* `host` holds floats, which are rounded, for F32, BF16 and F16, and otherwise the elements. */
Tensor given(Trial *t, Tensor shape, const void *host);
float *host_noise(Trial *t, size_t count, float deviation);
Tensor noise_of(Trial *t, Tensor shape, float deviation);
Tensor noise(Trial *t, int rows, int cols, float deviation); /* In the device's type. */
Tensor weight_shape(const Trial *t, DType dtype, int rows, int cols);
Tensor weight_noise(Trial *t, int rows, int cols, float deviation);
Tensor random_ids(Trial *t, int n, int limit);
Tensor random_keys(Trial *t, int rows); /* For dropout. */
/* 0 to n - 1 in a random order. */
int32_t *host_permutation(Trial *t, int n);
/* Every third is -1. */
Tensor ids_of_a_share(Trial *t, int n, int limit);
/* For an output: NaN throughout, so that whatever a kernel reads or fails to write shows. */
Tensor unwritten(Trial *t, Tensor shape);
Tensor unwritten_like(Trial *t, Tensor x, DType dtype);
/* Either noise to add to, or NaN to overwrite. */
Gradient gradient_like(Trial *t, Tensor x, DType dtype);
/* A gradient that starts as `gradient` does now, so that a backward can be repeated. */
Gradient twin_of(Trial *t, Gradient gradient);

/* The same memory, with its padding as columns. */
static inline Tensor with_padding(Tensor x)
{
    x.cols += x.padding;
    x.padding = 0;
    return x;
}

static inline size_t value_count(Tensor x)
{
    return size_product((size_t)x.rows, (size_t)x.cols);
}
