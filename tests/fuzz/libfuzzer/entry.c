/* What libFuzzer calls. FUZZ_TARGET names the parser. */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/fuzz/targets.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

static const FuzzTarget *target = fuzz_targets;

/* The Makefile puts this in place of string_is, whose strcmp libFuzzer watches. */
bool untraced_string_is(const char *string, const char *other);
bool untraced_string_is(const char *string, const char *other)
{
    for (; string && other && *string == *other; string++, other++)
        if (!*string)
            return true;
    return false;
}

/* On SIGUSR1, libFuzzer finishes its input, prints its figures and exits. */
static void end_run(UNUSED int number)
{
    raise(SIGUSR1);
}

int LLVMFuzzerInitialize(UNUSED int *argc, UNUSED char ***argv)
{
    sigaction(SIGXCPU, &(struct sigaction){.sa_handler = end_run, .sa_flags = SA_RESTART}, NULL);
    while (target->name && !string_is(target->name, getenv("FUZZ_TARGET")))
        target++;
    if (!target->name) {
        fputs("set FUZZ_TARGET to the name of a folder in tests/fuzz/corpus\n", stderr);
        exit(2);
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    target->run((Slice){(const char *)bytes, length});
    return 0;
}
