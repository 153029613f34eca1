/* Each CPU back end against the reference, against the others, and against its own rows alone. */
#include "tests/kernels/cases.h"

extern const Kernels avx512_emulated_kernels;

static const Kernels *const back_ends[] = {
    &portable_kernels,
#ifdef __x86_64__
    &avx2_kernels,
    &avx512_kernels,
#endif
    &avx512_emulated_kernels,
};

enum { SEEDS = 16 };

typedef struct {
    void (*run)(Trial *);
} Case;

/* The reference sums in double precision. Values here are about 1, and an fp32 chain of 500 such
 * terms drifts by some 20 roundings of 6e-8; softmax multiplies a score's error by its size. */
static void assert_close(const Trial *t, const Trial *reference)
{
    assert_int_equal(t->n_results, reference->n_results);
    for (size_t i = 0; i < t->n_results; i++) {
        float wanted = reference->results[i];
        if (!(fabsf(t->results[i] - wanted) <= 1e-5F * (1 + fabsf(wanted))))
            fail_msg("%s, seed %d, result %zu: %.9g, not %.9g", t->device->kernels->name,
                     (int)t->seed, i, t->results[i], wanted);
    }
}

static void agrees(void **state)
{
    void (*run)(Trial *) = ((Case *)*state)->run;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        Trial reference = trial_begin(&reference_kernels, 1, seed);
        Trial first = trial_begin(back_ends[0], 1, seed);
        run(&reference);
        run(&first);
        assert_close(&first, &reference);
        for (size_t i = 1; i < LENGTH(back_ends); i++) {
            if (!kernels_supported(back_ends[i]))
                continue;
            Trial other = trial_begin(back_ends[i], 1 + (int)((seed / 4 + i) % 3), seed);
            run(&other);
            assert_int_equal(other.n_results, first.n_results);
            assert_memory_equal(other.results, first.results, first.n_results * sizeof(float));
            trial_end(&other);
        }
        trial_end(&first);
        trial_end(&reference);
    }
}

static void assert_same_bits(Trial *t, Tensor a, Tensor b)
{
    size_t first = collect(t, a), second = collect(t, b);
    assert_memory_equal(t->results + first, t->results + second, tensor_bytes(a));
}

static void for_each_back_end(void (*check)(Trial *))
{
    for (size_t i = 0; i < LENGTH(back_ends); i++) {
        for (uint64_t seed = 0; seed < 6 && kernels_supported(back_ends[i]); seed++) {
            Trial t = trial_begin(back_ends[i], 2, seed);
            check(&t);
            trial_end(&t);
        }
    }
}

static void check_product_rows(Trial *t)
{
    int rows = pick(t, 50, 110), inputs = pick(t, 400, 700), outputs = pick(t, 1, 150);
    Tensor x = noise(t, rows, inputs, 1), w = weight_noise(t, outputs, inputs, 1);
    Tensor bias = noise(t, 1, outputs, 1);
    Tensor together = noise(t, rows, outputs, 1), apart = noise(t, rows, outputs, 1);
    LAUNCH(t->device, linear, together, x, w, bias, (Tensor){0});
    for (int row = 0, n; row < rows; row += n) {
        n = pick(t, 1, MIN(rows - row, 8));
        LAUNCH(t->device, linear, tensor_rows(apart, row, n), tensor_rows(x, row, n), w, bias,
               (Tensor){0});
    }
    assert_same_bits(t, together, apart);
}

static void a_product_row_ignores_its_neighbours(void **state UNUSED)
{
    for_each_back_end(check_product_rows);
}

static void check_attention_forms(Trial *t)
{
    int prompt = 15 + (int)(t->seed % 3), rows = prompt + pick(t, 1, 40);
    Attention a = {.heads = random_heads(t), .scale = 0.2F, .causal = true, .longest = rows};
    Tensor qkv = noise(t, rows, qkv_width(a.heads), 1), y[3];
    for (int i = 0; i < 3; i++)
        y[i] = noise(t, rows, a.heads.queries * a.heads.width, 1);
    Span spans[] = {{0, rows}, {0, prompt}, {prompt, rows - prompt, prompt, 0}};
    Tensor all_spans = given(t, tensor_shape(BYTES, 3, sizeof(Span)), spans);
    for (int i = 0; i < 2; i++) {
        a.spans = tensor_rows(all_spans, i, i + 1);
        LAUNCH(t->device, attention, y[i], (Tensor){0}, qkv, &a);
    }
    attend_through_cache(t, y[2], qkv, a);
    assert_same_bits(t, y[0], y[1]);
    assert_same_bits(t, y[0], y[2]);
}

static void whole_shared_and_cached_attention_agree_exactly(void **state UNUSED)
{
    for_each_back_end(check_attention_forms);
}

static void check_temperature(Trial *t)
{
    Tensor logits = given(t, tensor_shape(F32, 2, 2), (float[]){2, 0, NAN, 0});
    Tensor scales = given(t, tensor_shape(F32, 2, 1), (float[]){1 / 0.5F, 1});
    Tensor targets = given(t, tensor_shape(I32, 2, 1), (int32_t[]){0, 1});
    Tensor stats = zeros(t, tensor_shape(BYTES, 2, sizeof(TokenStats)));
    TokenStats rows[2] = {0};
    LAUNCH(t->device, logprobs, stats, logits, scales, targets);
    LAUNCH(t->device, download, rows, stats);
    assert_near(rows[0].logprob, -0.018150, 1e-6);
    assert_true(isnan(rows[1].logprob));
}

static void temperature_scales_logprobs_and_nan_shows(void **state UNUSED)
{
    for_each_back_end(check_temperature);
}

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

#define CASE(function)                         \
    {                                          \
#function, agrees, NULL, NULL, &(Case) \
        {                                      \
            function                           \
        }                                      \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(linear_case),
        CASE(gather_case),
        CASE(norm_case),
        CASE(activation_case),
        CASE(rotary_case),
        CASE(attention_case),
        CASE(cached_attention_case),
        CASE(logprobs_case),
        CASE(sample_case),
        CASE(optimizer_case),
        cmocka_unit_test(a_product_row_ignores_its_neighbours),
        cmocka_unit_test(whole_shared_and_cached_attention_agree_exactly),
        cmocka_unit_test(temperature_scales_logprobs_and_nan_shows),
        cmocka_unit_test(sizes_pass_32_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
