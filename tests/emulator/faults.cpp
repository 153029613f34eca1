#include "tests/emulator/faults.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/emulator/block.h"
#include "tests/emulator/regions.h"

namespace emulator
{

Activity activity;
static struct sigaction earlier_handler;

/* Counted from even addresses, so that any part of a poisoned range is poison. */
static uint8_t poison_byte(const uint8_t *address)
{
    return uint8_t(POISON >> (reinterpret_cast<uintptr_t>(address) & 1) * 8);
}

void poison(void *data, size_t bytes)
{
    auto *first = static_cast<uint8_t *>(data);
    for (size_t i = 0; i < min(bytes, 64U); i++)
        first[i] = poison_byte(first + i);
    for (size_t done = 64, step; done < bytes; done += step) {
        step = min(min(done, 16384U), bytes - done);
        memcpy(first + done, first, step);
    }
}

bool is_poison(const void *data, size_t bytes)
{
    const auto *first = static_cast<const uint8_t *>(data);
    for (size_t i = 0; i < min(bytes, 2U); i++)
        if (first[i] != poison_byte(first + i))
            return false;
    return bytes <= 2 || !memcmp(first, first + 2, bytes - 2);
}

void fault(const char *format, ...) // NOLINT(cert-dcl50-cpp): the compiler checks the format.
{
    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    fprintf(stderr, "emulator: %s\n", message);
    if (activity.what)
        fprintf(stderr, "emulator: in %s (%s:%d)\n", activity.what, activity.site.file,
                activity.site.line);
    if (activity.in_thread)
        fprintf(stderr, "emulator: in thread (%u, %u) of block (%u, %u)\n", place.thread.x,
                place.thread.y, place.block.x, place.block.y);
    abort();
}

static void on_bad_access(int, siginfo_t *info, void *)
{
    const char *address = static_cast<const char *>(info->si_addr);
    if (!activity.what && is_device_address(address))
        fault("host code touched device memory at %p", info->si_addr);
    if (!activity.what) {
        sigaction(SIGSEGV, &earlier_handler, nullptr); /* The access is made again. */
        return;
    }
    if (activity.in_thread && is_near_shared_memory(address))
        fault("out of bounds: byte %td of %zu bytes of shared memory", address - place.shared,
              place.shared_bytes);
    if (const Region *region = nearest_region(address))
        fault("out of bounds: byte %td of an allocation of %zu bytes", address - region->data,
              region->bytes);
    fault("out of bounds: %p is not in any allocation, or no longer", info->si_addr);
}

/* Not once only, because test frameworks put their own handler back. */
void explain_bad_accesses()
{
    struct sigaction handler = {}, replaced;
    handler.sa_sigaction = on_bad_access;
    handler.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &handler, &replaced);
    if (replaced.sa_sigaction != on_bad_access)
        earlier_handler = replaced;
}

} // namespace emulator

#ifndef __SANITIZE_ADDRESS__
/* Kernels are compiled with -fsanitize=alignment, and this is all of the runtime that it needs. */
// NOLINTNEXTLINE(*-reserved-*identifier)
extern "C" void __ubsan_handle_type_mismatch_v1_abort(const emulator::Site *site, void *address)
{
    emulator::fault("misaligned address %p at %s:%d", address, site->file, site->line);
}
#endif
