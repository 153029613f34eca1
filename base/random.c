#include "base/random.h"

#include <math.h>

/* The SplitMix64 finalizer (Steele, Lea and Flood 2014). */
static uint64_t mix(uint64_t x)
{
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9U;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBU;
    return x ^ (x >> 31);
}

uint64_t random_bits(uint64_t key, uint64_t counter)
{
    const uint64_t golden = 0x9E3779B97F4A7C15U;
    return mix(mix(key + golden) + golden * (counter + 1));
}

uint64_t random_key(uint64_t seed, RandomStream stream, int64_t index)
{
    return random_bits(random_bits(seed, stream), (uint64_t)index);
}

float random_uniform(uint64_t key, uint64_t counter)
{
    return (float)(random_bits(key, counter) >> 40) * 0x1p-24F;
}

float random_normal(uint64_t key, uint64_t counter)
{
    uint64_t bits = random_bits(key, counter);
    float radius = (float)((bits >> 40) + 1) * 0x1p-24F;
    float angle = (float)(bits & 0xFFFFFF) * 0x1p-24F;
    return sqrtf(-2 * logf(radius)) * cosf(2 * (float)M_PI * angle);
}

void random_permutation(uint64_t key, int *order, int n)
{
    for (int i = 0; i < n; i++) {
        int other = (int)(random_bits(key, (uint64_t)i) % (uint64_t)(i + 1));
        order[i] = other == i ? i : order[other];
        order[other] = i;
    }
}
