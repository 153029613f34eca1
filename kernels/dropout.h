/* Dropout's random bits. They are a function of a row's key, the site and the column, so that the
 * backward and a recomputation find the same mask, however rows are batched and columns split. */
#pragma once

#include <stdint.h>

#include "kernels/tensor.h"

typedef struct {
    float rate;    /* In [0, 1); 0 is off. */
    uint32_t site; /* Differs between any two places in a model that drop. */
    Tensor keys;   /* A uint64_t a row: BYTES [rows, 8]. */
    int first_col; /* Of this rank's columns, or heads in attention, among all ranks'. */
} Dropout;

/* Names a sequence of random words, which a 32-bit counter indexes. */
typedef struct {
    uint32_t offset, twist;
} DropStream;

#ifdef __CUDACC__
#define ON_HOST_AND_GPU static inline __host__ __device__
#else
#define ON_HOST_AND_GPU static inline
#endif

/* Once a row. `head` is 0 outside attention. The mixing is SplitMix64's. */
ON_HOST_AND_GPU DropStream drop_stream(uint64_t key, uint32_t site, uint32_t head)
{
    uint64_t x = key + (((uint64_t)head << 32 | site) + 1) * 0x9E3779B97F4A7C15;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    x ^= x >> 31;
    DropStream stream = {(uint32_t)x, (uint32_t)(x >> 32)};
    return stream;
}

/* An element is dropped if its 24 random bits are below this. */
ON_HOST_AND_GPU uint32_t drop_threshold(float rate)
{
    return (uint32_t)(rate * 16777216.F);
}

/* What multiplies the elements that stay. */
ON_HOST_AND_GPU float drop_scale(float rate)
{
    return 1 / (1 - rate);
}

/* Turns the variable x from a counter into all ones if its element stays, and otherwise 0. It has
 * no comparison, so that x, and the stream's fields, may be vectors of uint32_t. The multipliers
 * are those of Wellons's lowbias32; the twist keeps one stream from being a shift of another. */
#define COUNTER_TO_KEEP_MASK(x, stream, threshold)              \
    do {                                                        \
        (x) += (stream).offset;                                 \
        (x) = ((x) ^ (x) >> 16) * 0x7FEB352DU;                  \
        (x) = ((x) ^ (x) >> 15 ^ (stream).twist) * 0x846CA68BU; \
        (x) = ((x) ^ (x) >> 16) * 0x7FEB352DU;                  \
        (x) = ((((x) >> 8) - (threshold)) >> 31) - 1;           \
    } while (0)

ON_HOST_AND_GPU bool drop_keeps(DropStream stream, uint32_t counter, uint32_t threshold)
{
    COUNTER_TO_KEEP_MASK(counter, stream, threshold);
    return counter != 0;
}
