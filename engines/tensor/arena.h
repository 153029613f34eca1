/* A bump allocator over device memory. One without memory only measures its peak. */
#pragma once

#include "kernels/device.h"

typedef struct {
    Tensor memory;
    size_t used, peak;
    bool runs_at_once; /* Otherwise queued kernels may still use what was taken back. */
    bool is_borrowed;
} Arena;

/* Running out is a bug in the plan, and asserts. */
Tensor arena_take(Arena *arena, Tensor shape);
/* Takes back all but the first `used` bytes. */
void arena_rewind(Arena *arena, size_t used);
Status arena_reserve(Arena *arena, Device *device, size_t bytes, Error *err);
/* For one whose content is never needed while the owner's is. Release it before the owner. */
Arena arena_borrow(const Arena *owner);
void arena_release(Arena *arena, Device *device);
