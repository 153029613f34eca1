/* Each CPU back end against the reference, against the others, and against its own rows alone. */
#include "engines/store/halves.h"
#include "kernels/check/expect.h"
#include "tests/unit.h"

extern const Kernels avx512_emulated_kernels;

#ifdef __SANITIZE_ADDRESS__
enum { SANITIZED = true };
#else
enum { SANITIZED = false };
#endif

/* The first is compared with the reference. A sanitized build leaves out the two slowest, whose
 * source it checks as AVX2. */
static const Kernels *const back_ends[] = {
#if !defined(__SANITIZE_ADDRESS__) || !defined(__x86_64__)
    &portable_kernels,
#endif
#ifdef __x86_64__
    &avx2_kernels,
    &avx512_kernels,
    &avx512_bf16_kernels,
#endif
#ifndef __SANITIZE_ADDRESS__
    &avx512_emulated_kernels,
#endif
};

static uint64_t passing_digest(const Case *c, DeviceSpec spec, Effort effort)
{
    Verdict verdict = case_check(c, spec, effort);
    if (verdict.failures.length)
        fail_msg("%s in %s, %s", spec.kernels->name, dtype_name(spec.dtype), verdict.failures.data);
    assert_int_equal(verdict.seeds, c->seeds);
    return verdict.digest;
}

static void agrees(void **state)
{
    const Case *c = *state;
    if (!kernels_supported(back_ends[0]))
        skip();
    for (DType dtype = F32; dtype <= BF16; dtype++) {
        uint64_t digest = passing_digest(c, (DeviceSpec){back_ends[0], dtype, 1}, (Effort){0});
        /* A sanitized build may have no other to try with several threads. */
        for (int i = SANITIZED ? 0 : 1; i < (int)LENGTH(back_ends); i++) {
            DeviceSpec spec = {back_ends[i], dtype, 2 + i % 2};
            if (kernels_supported(spec.kernels))
                assert_int_equal(passing_digest(c, spec, (Effort){.digest_only = true}), digest);
        }
    }
}

static void check_temperature(Trial *t)
{
    Tensor logits = given(t, tensor_shape(F32, 1, 2), (float[]){2, 0});
    Tensor scales = given(t, tensor_shape(F32, 1, 1), (float[]){1 / 0.5F});
    Tensor stats = zeros(t, tensor_shape(BYTES, 1, sizeof(TokenStats)));
    LAUNCH(t->device, logprobs, stats, logits, scales, zeros(t, tensor_shape(I32, 1, 1)));
    assert_near(tested_values(t, "stats", stats)[0], -0.018150, 1e-6);
}

static const Case TEMPERATURE = {"temperature", check_temperature, AGAINST_ITSELF, 1};

static void sizes_pass_32_bits(void **state UNUSED)
{
    Device *shapes = device_create_shapes(&portable_kernels, F32);
    Tensor logits = tensor_shape(F32, 14136, 151936);
    assert_int_equal(tensor_bytes(logits), UINT64_C(8591069184));
    assert_int_equal(device_packed_shape(shapes, 151937, 16384).size, UINT64_C(2489581568));
    Error err;
    assert_ok(device_allocate(shapes, &logits, &err));
    assert_null(logits.data);
    assert_int_equal(shapes->allocated, tensor_bytes(logits));
    device_destroy(shapes);
}

/* An argument is a pattern for the cases' names. */
int main(int argc, char **argv)
{
    cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
    struct CMUnitTest tests[64] = {
        cmocka_unit_test(sizes_pass_32_bits),
        {TEMPERATURE.name, agrees, .initial_state = (void *)&TEMPERATURE},
    };
    size_t n = 2;
    for (const Case *c = KERNEL_CASES; c->name && n < LENGTH(tests); c++)
        if (case_applies(c, back_ends[0]))
            tests[n++] = (struct CMUnitTest){c->name, agrees, .initial_state = (void *)c};
    return _cmocka_run_group_tests("kernels", tests, n, NULL, NULL);
}
