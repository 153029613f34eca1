/* What the instruction sets agree on, so that they give identical bits. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Floats in a logical vector, outputs in a weight panel and lanes in every reduction. */
enum { LANES = 16 };

#define INLINE static inline __attribute__((always_inline))

INLINE float from_bf16(uint16_t half)
{
    uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
