/* Counter-based random numbers: each is a pure function of a key and a counter, so asking again,
 * in any order and in any process, gives the same bits. */
#pragma once

#include <stdint.h>

/* Keeps the uses of one seed apart. The values are part of every run's results. */
typedef enum {
    STREAM_DATA_ORDER = 1,
    STREAM_SAMPLING = 2,
    STREAM_EVALUATION = 3,
    STREAM_MINIBATCHES = 4,
    STREAM_WEIGHTS = 5,
    STREAM_DATA_SPLIT = 6,
    STREAM_DROPOUT = 8,
    STREAM_MASKING = 9,
    STREAM_NOISE = 10,
} RandomStream;

/* The key of one step's, or one epoch's, numbers. */
uint64_t random_key(uint64_t seed, RandomStream stream, int64_t index);
/* The result may serve as a key in turn. */
uint64_t random_bits(uint64_t key, uint64_t counter);
float random_uniform(uint64_t key, uint64_t counter); /* In [0, 1). */
float random_normal(uint64_t key, uint64_t counter);
void random_permutation(uint64_t key, int *order, int n);
