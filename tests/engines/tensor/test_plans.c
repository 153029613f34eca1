/* No batch within the limits needs more than the plan. An arena that runs out asserts, so these
 * tests fail by aborting. */
#include "engines/generate/generator.h"
#include "kernels/gpus.h"
#include "kernels/host.h"
#include "tests/engines/rig.h"

/* T5 is only a language model. */
static const char *random_folder(uint64_t seed, ModelUse use)
{
    static const char *const FAMILIES[] = {"gpt2",    "llama", "qwen2", "qwen3",
                                           "mixtral", "t5",    "t5"};
    size_t n_families = LENGTH(FAMILIES) - (use == USE_AS_LANGUAGE_MODEL ? 0 : 2);
    return family_folder(FAMILIES[seed % n_families], between(seed, 1000, 1, 4),
                         4 * between(seed, 1001, 1, 12), between(seed, 1002, 1, 150));
}

/* Samples of one reply token make the most spans, and outputs that share one row. */
static Batch extreme_batch(uint64_t seed, int max_length)
{
    Batch batch = {0};
    bool shared = between(seed, 1003, 0, 1);
    int n_prompt = between(seed, 1004, 0, 1) ? 1 : max_length - 1;
    for (uint64_t i = 0; i < 200; i++)
        add_sample(&batch, shared ? 0 : i, n_prompt, i % 50 < 45 ? 1 : max_length - n_prompt);
    return batch;
}

/* The arenas get real memory, which arms their assertion; then the kernels are switched off. */
static void check_runner(uint64_t seed, Kernels kernels, DType dtype)
{
    Error err;
    kernels.allocate = host_allocate;
    kernels.release = host_release;
    LossKind kind = (LossKind)between(seed, 1006, 0, LOSS_RANKING);
    RunnerLimits limits = {between(seed, 1007, 1, 150), between(seed, 1008, 2, 64),
                           loss_unit_samples(kind), between(seed, 1009, 0, 3) > 0,
                           between(seed, 1010, 0, 1)};
    Trainer t = {0};
    assert_ok(device_open(&t.device, (DeviceSpec){&kernels, dtype, 1}, &err));
    assert_ok(
        model_create(&t.model, t.device, random_folder(seed, use_for(kind)), use_for(kind), &err));
    model_set_dropout(t.model, between(seed, 1011, 0, 2) ? 0 : 0.1);
    assert_ok(model_allocate_trainable(t.model, &err));
    if (limits.trains)
        assert_ok(optimizer_create(&t.optimizer, t.model, (OptimizerSettings){0}, &err));
    assert_ok(runner_create(&t.runner, t.model, limits, &err));
    size_t planned = t.device->allocated;
    kernels.shapes_only = true;
    Batch batches[] = {random_pairs(seed, 12, limits.max_length),
                       extreme_batch(seed, limits.max_length)};
    for (size_t i = 0; i < LENGTH(batches); i++) {
        float logits[200] = {0};
        loss_of(&t, &batches[i], loss_of_kind(kind), limits.trains);
        assert_ok(runner_score_tokens(t.runner, &batches[i], 1, VALUE, &err));
        if (loss_reads_scalars(kind))
            assert_ok(runner_classify(t.runner, &batches[i], logits, &err));
        batch_free(&batches[i]);
    }
    assert_true(runner_flops(t.runner) > 0);
    assert_int_equal(t.device->allocated, planned);
    trainer_end(&t);
}

static void a_runner_stays_within_its_plan(void **state UNUSED)
{
    for (uint64_t seed = 0; seed < 300; seed++) {
        check_runner(seed, portable_kernels, F32);
        check_runner(seed, cuda_shapes(), seed % 3 ? BF16 : F32);
    }
}

static int padded_passes;

/* With these, a pass that decodes is padded as for a recording, and runs at once. */
static void count_pass(Device *device UNUSED)
{
    padded_passes++;
}

static Recording *record_nothing(Device *device UNUSED)
{
    return NULL;
}

static Batch generate(uint64_t seed, const Kernels *kernels, const Tokenizer *tokenizer,
                      double *flops)
{
    Error err;
    Model *model = NULL;
    Generator *generator = NULL;
    Device *device = device_create(kernels, 1);
    int max_length = between(seed, 1005, 2, 40);
    GeneratorLimits limits = {between(seed, 1006, 1, 30), max_length, between(seed, 1007, 1, 60),
                              between(seed, 1008, max_length, 900)};
    assert_ok(model_create(&model, device, random_folder(seed, USE_AS_LANGUAGE_MODEL),
                           USE_AS_LANGUAGE_MODEL, &err));
    assert_ok(model_allocate(model, &err));
    weights_randomize(model, seed);
    assert_ok(generator_create(&generator, model, tokenizer, limits, &err));
    size_t planned = device->allocated;
    Sampling sampling = {.max_new_tokens = 6, .min_new_tokens = 2, .temperature = 1, .top_p = 1};
    for (int id = 1; id < VOCABULARY - 1 && seed % 5 == 0; id++)
        tokens_push(&sampling.stop_token_ids, id);
    Batch batch = random_prompts(seed, 6, 7, max_length);
    assert_ok(generator_run(generator, &batch, &sampling, &err));
    assert_int_equal(device->allocated, planned);
    *flops = generator_flops(generator);
    tokens_free(&sampling.stop_token_ids);
    generator_destroy(generator);
    model_destroy(model);
    device_destroy(device);
    return batch;
}

static void a_generator_stays_within_its_plan_and_padding_changes_no_reply(void **state UNUSED)
{
    Error err;
    const Kernels *plain;
    Tokenizer *tokenizer = NULL;
    assert_ok(cpu_kernels(&plain, &err));
    assert_ok(tokenizer_load(&tokenizer, TINY_MODEL, &err));
    Kernels padding = *plain;
    padding.begin_recording = count_pass;
    padding.end_recording = record_nothing;
    for (uint64_t seed = 0; seed < 60; seed++) {
        double flops, padded_flops;
        Batch a = generate(seed, plain, tokenizer, &flops);
        Batch b = generate(seed, &padding, tokenizer, &padded_flops);
        for (int i = 0; i < a.n; i++)
            assert_same_reply(&a.samples[i], &b.samples[i]);
        /* The padding's share of attention is taken as the average row's. */
        assert_near(padded_flops / flops, 1, 0.1);
        batch_free(&a);
        batch_free(&b);
    }
    assert_true(padded_passes > 300);
    tokenizer_destroy(tokenizer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_runner_stays_within_its_plan),
        SCRATCH_TEST(a_generator_stays_within_its_plan_and_padding_changes_no_reply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
