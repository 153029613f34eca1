/* On the emulated GPU, a generator that replays recordings gives each sample the reply that it gets
 * alone from launched kernels, with the trainer's log-probabilities. */
#include "engines/generate/generator.h"
#include "tests/cuda/emulated_gpu.h"
#include "tests/engines/rig.h"

enum { LONGEST = 24, MOST_SEQUENCES = 11 };

static int replays;

static void count_replay(Device *device, Recording *recording)
{
    replays++;
    emulated_kernels()->replay(device, recording);
}

typedef struct {
    Kernels kernels;
    Device *device;
    Tokenizer *tokenizer;
    Model *owners[2], *model; /* The last borrows the weights of either. */
    Generator *batched, *alone;
    Runner *runner;
} Setup;

static void set_up(Setup *s, const char *folder, DType dtype)
{
    Error err;
    *s = (Setup){*emulated_kernels()};
    s->kernels.replay = count_replay;
    assert_ok(device_open(&s->device, (DeviceSpec){&s->kernels, dtype}, &err));
    assert_ok(tokenizer_load(&s->tokenizer, TINY_MODEL, &err));
    for (int i = 0; i < 2; i++) {
        assert_ok(model_create(&s->owners[i], s->device, folder, USE_AS_LANGUAGE_MODEL, &err));
        assert_ok(model_allocate(s->owners[i], &err));
        weights_randomize(s->owners[i], i);
    }
    assert_ok(model_create(&s->model, s->device, folder, USE_AS_LANGUAGE_MODEL, &err));
    assert_ok(generator_create(&s->batched, s->model, s->tokenizer,
                               (GeneratorLimits){MOST_SEQUENCES, LONGEST, 32, .num_beams = 3},
                               &err));
    assert_ok(generator_create(&s->alone, s->model, s->tokenizer,
                               (GeneratorLimits){1, LONGEST, 32, .num_beams = 3}, &err));
    assert_ok(runner_create(&s->runner, s->model, (RunnerLimits){100, LONGEST, 1}, &err));
}

static void tear_down(Setup *s)
{
    runner_destroy(s->runner);
    generator_destroy(s->batched);
    generator_destroy(s->alone);
    model_destroy(s->model);
    model_destroy(s->owners[0]);
    model_destroy(s->owners[1]);
    tokenizer_destroy(s->tokenizer);
    device_destroy(s->device);
}

static void check_call(Setup *s, uint64_t seed, int owner, Tokens stop_ids, int num_beams)
{
    Error err;
    Sampling sampling = {.max_new_tokens = 6,
                         .min_new_tokens = 3,
                         .temperature = 1,
                         .top_p = 0.95,
                         .stop_token_ids = stop_ids,
                         .num_beams = num_beams};
    model_borrow(s->model, s->owners[owner]->weights.data);
    Batch together = random_prompts(seed, 5, 4, LONGEST - 5);
    replays = 0;
    assert_ok(generator_run(s->batched, &together, &sampling, &err));
    assert_true(replays >= 3);
    assert_ok(runner_score_tokens(s->runner, &together, 1, OLD_LOGPROB, &err));
    for (int i = 0; i < together.n; i++) {
        const Sample *sample = &together.samples[i];
        assert_memory_equal(sample->columns[SAMPLER_LOGPROB].at, sample->columns[OLD_LOGPROB].at,
                            sample->reply.n * sizeof(float));
        for (int t = 0; t < MIN(sampling.min_new_tokens, sample->reply.n); t++)
            assert_false(tokens_contain(&stop_ids, sample->reply.ids[t]));
    }

    Batch alone = random_prompts(seed, 5, 4, LONGEST - 5);
    s->kernels.begin_recording = NULL;
    assert_ok(generator_run(s->alone, &alone, &sampling, &err));
    s->kernels.begin_recording = emulated_kernels()->begin_recording;
    for (int i = 0; i < alone.n; i++)
        assert_same_reply(&alone.samples[i], &together.samples[i]);
    batch_free(&together);
    batch_free(&alone);
}

static void recordings_follow_the_weights_and_the_stop_ids(void **state UNUSED)
{
    int32_t ids[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
    for (DType dtype = F32; dtype <= F16; dtype++) {
        Setup s;
        const char *family = dtype == F32 ? "gpt2" : dtype == BF16 ? "qwen2" : "qwen3";
        set_up(&s, family_folder(family, 1, 32, 16), dtype);
        check_call(&s, 1, 0, (Tokens){0}, 0);
        check_call(&s, 2, 1, (Tokens){0}, 0);
        check_call(&s, 3, 1, (Tokens){ids, 6}, 0);
        check_call(&s, 4, 1, (Tokens){ids + 6, 6}, 0); /* The same recordings, other uploads. */
        check_call(&s, 5, 1, (Tokens){ids + 6, 6}, 2);
        check_call(&s, 6, 1, (Tokens){ids + 6, 6}, 3);
        tear_down(&s);
    }
}

static void an_encoder_decoder_is_recorded_too(void **state UNUSED)
{
    put_text("config.json",
             "{\"model_type\": \"t5\", \"vocab_size\": 24, \"eos_token_id\": 0, \"d_model\": 32, "
             "\"decoder_start_token_id\": 3, \"num_layers\": 1, \"num_decoder_layers\": 2, "
             "\"num_heads\": 4, \"d_kv\": 8, \"d_ff\": 16, \"relative_attention_num_buckets\": 8}");
    Setup s;
    set_up(&s, scratch.text, BF16);
    check_call(&s, 1, 0, (Tokens){0}, 0);
    check_call(&s, 2, 1, (Tokens){0}, 2);
    tear_down(&s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {SCRATCH_TEST(recordings_follow_the_weights_and_the_stop_ids),
                                       SCRATCH_TEST(an_encoder_decoder_is_recorded_too)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
