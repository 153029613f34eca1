/* What the instruction sets agree on, so that they give identical bits. */
#pragma once

#include <stddef.h>

#include "kernels/bf16.h"

/* Floats in a logical vector, outputs in a weight panel and lanes in every reduction. */
enum { LANES = 16 };

#define INLINE static inline __attribute__((always_inline))
