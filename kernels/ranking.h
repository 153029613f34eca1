/* The order of `top_k`, as whole numbers. */
#pragma once

#include <string.h>

#include "kernels/dropout.h"

/* Rises with x. The two zeros are equal, and a NaN is below everything. */
ON_HOST_AND_GPU uint32_t rank_of_value(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    uint32_t magnitude = bits & 0x7FFFFFFF;
    if (magnitude > 0x7F800000)
        return 0;
    return bits >> 31 ? 0x80000000 - magnitude : 0x80000000 + magnitude;
}

/* Above 0, and the greater for the lower id among equal values. */
ON_HOST_AND_GPU uint64_t rank_of_entry(float x, int id)
{
    return (uint64_t)rank_of_value(x) << 32 | ~(uint32_t)id;
}

ON_HOST_AND_GPU int id_of_rank(uint64_t rank)
{
    return (int)~(uint32_t)rank;
}
