/* Stacks that take turns on one thread. */
#pragma once

#include <stddef.h>

namespace emulator
{

/* A zeroed one stands for the stack that first switches away from it. */
struct Fiber {
    void *stack_pointer;
    const void *stack;
    size_t stack_bytes;
    void (*entry)();
};

void create_fiber(Fiber &fiber, void (*entry)()); /* `entry` never returns. */

extern "C" void switch_stacks(void **save, void *load);

#ifdef __SANITIZE_ADDRESS__
void switch_fibers(Fiber &from, Fiber &to);
#else
inline void switch_fibers(Fiber &from, Fiber &to)
{
    switch_stacks(&from.stack_pointer, to.stack_pointer);
}
#endif

} // namespace emulator
