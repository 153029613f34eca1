/* The CUDA kernels under the emulator: against the reference, then to the same bits with threads
 * and blocks in the opposite order. */
#include <stdlib.h>

#include "kernels/check/check.h"
#include "kernels/gpus.h"
#include "tests/unit.h"

static DeviceSpec spec;

static uint64_t passing_digest(const Case *c, bool reversed)
{
    setenv("TROUPE_EMULATOR_REVERSED", reversed ? "1" : "0", true);
    Verdict verdict = case_check(c, spec, (Effort){.digest_only = reversed});
    if (verdict.failures.length)
        fail_msg("%s order, %s", reversed ? "reversed" : "forward", verdict.failures.data);
    assert_int_equal(verdict.seeds, c->seeds);
    return verdict.digest;
}

static void agrees(void **state)
{
    uint64_t forward = passing_digest(*state, false);
    assert_int_equal(passing_digest(*state, true), forward);
}

int main(void)
{
    setenv("TROUPE_CUDA_MODULE", EMULATED_MODULE, true);
    spec.kernels = gpus_find()->kernels;
    if (!spec.kernels) {
        print_error("%s\n", gpus_find()->problem.message);
        return 1;
    }
    struct CMUnitTest tests[64];
    size_t n = 0;
    for (const Case *c = KERNEL_CASES; c->name && n < LENGTH(tests); c++)
        tests[n++] = (struct CMUnitTest){c->name, agrees, .initial_state = (void *)c};
    static const char *const names[] = {[F32] = "fp32", [BF16] = "bf16", [F16] = "fp16"};
    int failed = 0;
    for (spec.dtype = F32; spec.dtype <= F16; spec.dtype++)
        failed += _cmocka_run_group_tests(names[spec.dtype], tests, n, NULL, NULL);
    return failed != 0;
}
