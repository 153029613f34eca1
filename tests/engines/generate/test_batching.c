/* Under any limits, a batch gives each sample the reply that it gets alone, with the trainer's
 * log-probabilities. */
#include "engines/generate/generator.h"
#include "tests/engines/rig.h"

enum { LONGEST = 60 };

static Batch grouped_prompts(uint64_t seed)
{
    static const int lengths[] = {1, 15, 16, 17, 32, 45};
    Batch batch = {0};
    for (uint64_t group = 0; group < LENGTH(lengths); group++) {
        for (int i = between(seed, group, 1, 4); i > 0; i--) {
            Sample *sample = batch_add(&batch);
            sample->key = random_bits(seed, 100 + (uint64_t)sample->id);
            sample->greedy = i == 3;
            for (int t = 0; t < lengths[(group + seed) % LENGTH(lengths)]; t++)
                tokens_push(&sample->prompt, between(seed + group, 200 + (uint64_t)t, 0, 23));
        }
    }
    return batch;
}

static void generate(const Model *model, const Tokenizer *tokenizer, GeneratorLimits limits,
                     Batch *batch, const Sampling *sampling)
{
    Error err;
    Generator *generator = NULL;
    assert_ok(generator_create(&generator, model, tokenizer, limits, &err));
    assert_ok(generator_run(generator, batch, sampling, &err));
    generator_destroy(generator);
}

static void check_seed(const Model *model, const Tokenizer *tokenizer, Runner *runner,
                       uint64_t seed)
{
    Error err;
    Sampling sampling = {
        .max_new_tokens = between(seed, 10, 1, 25), .temperature = 0.6, .top_p = 0.9};
    GeneratorLimits tight = {between(seed, 11, 1, 9), LONGEST, between(seed, 12, 1, 40),
                             between(seed, 13, LONGEST, 300)};
    Batch alone = grouped_prompts(seed), together = grouped_prompts(seed);
    generate(model, tokenizer, (GeneratorLimits){1, LONGEST}, &alone, &sampling);
    generate(model, tokenizer, tight, &together, &sampling);
    assert_ok(runner_score_tokens(runner, &together, 0.6, OLD_LOGPROB, &err));
    assert_ok(runner_score_tokens(runner, &together, 0, REFERENCE_LOGPROB, &err));
    for (int i = 0; i < alone.n; i++) {
        const Sample *a = &alone.samples[i], *b = &together.samples[i];
        size_t bytes = (size_t)a->reply.n * sizeof(float);
        assert_same_reply(a, b);
        assert_int_equal(b->truncated, b->reply.ids[b->reply.n - 1] != 0);
        assert_memory_equal(a->columns[SAMPLER_LOGPROB].at,
                            b->columns[b->greedy ? REFERENCE_LOGPROB : OLD_LOGPROB].at, bytes);
    }
    batch_free(&alone);
    batch_free(&together);
}

static void check_beams(const Model *model, const Tokenizer *tokenizer, Runner *runner,
                        uint64_t seed)
{
    Error err;
    Sampling sampling = {.max_new_tokens = between(seed, 10, 1, 40),
                         .min_new_tokens = between(seed, 14, 0, 30),
                         .num_beams = between(seed, 15, 2, 5),
                         .length_penalty = between(seed, 16, -1, 2),
                         .early_stopping = (EarlyStopping)between(seed, 17, 0, 2)};
    GeneratorLimits tight = {between(seed, 11, 1, 20), LONGEST, between(seed, 12, 1, 40),
                             between(seed, 13, LONGEST, 900), sampling.num_beams};
    Batch alone = grouped_prompts(seed), together = grouped_prompts(seed);
    generate(model, tokenizer, (GeneratorLimits){1, LONGEST, .num_beams = sampling.num_beams},
             &alone, &sampling);
    generate(model, tokenizer, tight, &together, &sampling);
    assert_ok(runner_score_tokens(runner, &together, 0, OLD_LOGPROB, &err));
    for (int i = 0; i < alone.n; i++) {
        const Sample *a = &alone.samples[i], *b = &together.samples[i];
        assert_same_reply(a, b);
        assert_memory_equal(a->columns[SAMPLER_LOGPROB].at, b->columns[OLD_LOGPROB].at,
                            (size_t)a->reply.n * sizeof(float));
    }
    batch_free(&alone);
    batch_free(&together);
}

static void check_model(const char *folder, uint64_t seeds)
{
    Error err;
    const Kernels *kernels;
    Model *model = NULL;
    Tokenizer *tokenizer = NULL;
    Runner *runner = NULL;
    assert_ok(cpu_kernels(&kernels, &err));
    Device *device = device_create(kernels, 1);
    assert_ok(model_create(&model, device, folder, USE_AS_LANGUAGE_MODEL, &err));
    assert_ok(model_allocate(model, &err));
    assert_ok(tokenizer_load(&tokenizer, TINY_MODEL, &err));
    assert_ok(runner_create(&runner, model, (RunnerLimits){70, LONGEST, 1}, &err));
    weights_randomize(model, 5);
    for (uint64_t seed = 0; seed < seeds; seed++)
        check_seed(model, tokenizer, runner, seed);
    for (uint64_t seed = 0; seed < seeds / 2; seed++)
        check_beams(model, tokenizer, runner, seed);
    runner_destroy(runner);
    tokenizer_destroy(tokenizer);
    model_destroy(model);
    device_destroy(device);
}

static void limits_change_no_bit(void **state UNUSED)
{
    check_model(TINY_MODEL, 40);
}

static void limits_change_no_bit_of_an_encoder_decoder(void **state UNUSED)
{
    put_text("config.json",
             "{\"model_type\": \"t5\", \"vocab_size\": 24, \"eos_token_id\": 0, \"d_model\": 24, "
             "\"decoder_start_token_id\": 3, \"num_layers\": 1, \"num_decoder_layers\": 2, "
             "\"num_heads\": 2, \"d_kv\": 8, \"d_ff\": 20, \"relative_attention_num_buckets\": 8}");
    check_model(scratch.text, 16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(limits_change_no_bit),
                                       SCRATCH_TEST(limits_change_no_bit_of_an_encoder_decoder)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
