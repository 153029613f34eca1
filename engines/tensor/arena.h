/* A bump allocator over device memory. One without memory only measures its peak. */
#pragma once

#include "kernels/device.h"

typedef struct {
    Tensor memory;
    size_t used, peak;
} Arena;

/* Running out is a bug in the plan, and asserts. */
Tensor arena_take(Arena *arena, Tensor shape);
void arena_reset(Arena *arena);
Status arena_reserve(Arena *arena, Device *device, size_t bytes, Error *err);
void arena_release(Arena *arena, Device *device);
