#include "tests/emulator/fiber.h"

#include <sys/mman.h>

#include "tests/emulator/faults.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

/* Saves the registers that a call must preserve. swapcontext would add a system call. */
asm(R"(
    .pushsection .text
    .globl switch_stacks
    .hidden switch_stacks
    .type switch_stacks, @function
switch_stacks:
    .irp name, rbp, rbx, r12, r13, r14, r15
    push %\name
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp name, r15, r14, r13, r12, rbx, rbp
    pop %\name
    .endr
    ret
    .popsection
)");

namespace emulator
{

constexpr size_t STACK_BYTES = 128 << 10, GUARD_BYTES = 4096;
constexpr int SAVED_REGISTERS = 6;

#ifdef __SANITIZE_ADDRESS__
static Fiber *last_left, *last_entered;

static void finish_switch(void *fake_stack)
{
    __sanitizer_finish_switch_fiber(fake_stack, &last_left->stack, &last_left->stack_bytes);
}

void switch_fibers(Fiber &from, Fiber &to)
{
    void *fake_stack;
    last_left = &from;
    last_entered = &to;
    __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
    switch_stacks(&from.stack_pointer, to.stack_pointer);
    finish_switch(fake_stack);
}

static void begin_fiber()
{
    finish_switch(nullptr);
    last_entered->entry();
}
#endif

void create_fiber(Fiber &fiber, void (*entry)())
{
    char *stack = static_cast<char *>(mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0));
    if (stack == MAP_FAILED || mprotect(stack, GUARD_BYTES, PROT_NONE))
        fault("cannot map a stack: %m");
    /* Staggered, or the tops of all stacks would compete for the same lines of the cache. */
    static size_t created;
    auto *top = reinterpret_cast<void (**)()>(stack + STACK_BYTES - created++ % 64 * 320);
    fiber = {top - 2 - SAVED_REGISTERS, stack, STACK_BYTES, entry};
#ifdef __SANITIZE_ADDRESS__
    entry = begin_fiber;
#endif
    top[-2] = entry;
}

} // namespace emulator
