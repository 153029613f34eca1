#include "engines/tensor/arena.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define MARK(what, data, bytes) \
    ((data) && arena->runs_at_once ? ASAN_##what##_MEMORY_REGION(data, bytes) : (void)0)
#else
#define MARK(what, data, bytes) ((void)0)
#endif

enum { ALIGNMENT = 256 };

Tensor arena_take(Arena *arena, Tensor shape)
{
    Tensor tensor = tensor_place(shape, arena->memory.data, arena->used);
    arena->used += ROUND_UP(tensor_bytes(shape), ALIGNMENT);
    arena->peak = MAX(arena->peak, arena->used);
    assert(!arena->memory.data || arena->used <= arena->memory.size);
    MARK(UNPOISON, tensor.data, tensor_bytes(tensor));
    return tensor;
}

void arena_rewind(Arena *arena, size_t used)
{
    MARK(POISON, tensor_place(arena->memory, arena->memory.data, used).data, arena->used - used);
    arena->used = used;
}

Status arena_reserve(Arena *arena, Device *device, size_t bytes, Error *err)
{
    *arena = (Arena){.memory = {.size = bytes, .dtype = BYTES},
                     .runs_at_once = !device->kernels->finish};
    return device_allocate_scratch(device, &arena->memory, err);
}

Arena arena_borrow(const Arena *owner)
{
    return (Arena){owner->memory, .runs_at_once = owner->runs_at_once, .is_borrowed = true};
}

void arena_release(Arena *arena, Device *device)
{
    MARK(UNPOISON, arena->memory.data, arena->peak);
    if (!arena->is_borrowed)
        device_release(device, &arena->memory);
}
