/* The CUDA kernels in the given precision, under the emulator: against the reference, then to the
 * same bits with threads and blocks in the opposite order. A second argument is a pattern for the
 * cases' names. */
#include <stdlib.h>

#include "kernels/check/check.h"
#include "tests/cuda/emulated_gpu.h"

#ifdef __SANITIZE_ADDRESS__
static const bool QUICK = true;
#else
static const bool QUICK = false;
#endif

static DeviceSpec spec;

static uint64_t passing_digest(const Case *c, bool reversed)
{
    setenv("TROUPE_EMULATOR_REVERSED", reversed ? "1" : "0", true);
    Verdict verdict = case_check(c, spec, (Effort){.quick = QUICK, .digest_only = reversed});
    if (verdict.failures.length)
        fail_msg("%s order, %s", reversed ? "reversed" : "forward", verdict.failures.data);
    assert_int_equal(verdict.seeds, QUICK ? c->quick_seeds : c->seeds);
    return verdict.digest;
}

static void agrees(void **state)
{
    spec.kernels = emulated_kernels();
    uint64_t forward = passing_digest(*state, false);
    if (!QUICK) /* The order is nothing to the host's code, which the sanitizers check. */
        assert_int_equal(passing_digest(*state, true), forward);
}

int main(int argc, char **argv)
{
    assert(argc == 2 || argc == 3);
    cmocka_set_test_filter(argv[2]);
    spec.dtype = string_is(argv[1], "bf16") ? BF16 : string_is(argv[1], "fp16") ? F16 : F32;
    struct CMUnitTest tests[64];
    size_t n = 0;
    for (const Case *c = KERNEL_CASES; c->name && n < LENGTH(tests); c++)
        tests[n++] = (struct CMUnitTest){c->name, agrees, .initial_state = (void *)c};
    return _cmocka_run_group_tests(argv[1], tests, n, NULL, NULL);
}
