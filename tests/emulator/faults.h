/* Stopping the process at a bug, with a message that says where it is. */
#pragma once

#include "tests/emulator/threads.h"

namespace emulator
{

/* NaN in every floating-point type, and far out of range as an index. */
constexpr uint64_t POISON = 0x7FF77FF77FF77FF7;
void poison(void *data, size_t bytes);
bool is_poison(const void *data, size_t bytes);

/* The stream work in progress, for messages. */
struct Activity {
    const char *what; /* Null in host code. */
    Site site;
    bool in_thread;
};
extern Activity activity;

[[noreturn]] void fault(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Makes a segmentation fault in the emulator's memory a `fault`. */
void explain_bad_accesses();

} // namespace emulator
