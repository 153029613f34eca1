/* BF16 in host memory: the upper half of an F32. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline float from_bf16(uint16_t half)
{
    uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* To nearest, ties to even; a NaN becomes all ones. It has no comparison, so that `bits` may be a
 * vector wider than the processor's. */
#define ROUND_BITS_TO_BF16(bits) \
    ((((bits) + 0x7FFF + ((bits) >> 16 & 1)) | -((0x7F800000 - ((bits)&0x7FFFFFFF)) >> 31)) >> 16)

static inline uint16_t to_bf16(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)ROUND_BITS_TO_BF16(bits);
}
