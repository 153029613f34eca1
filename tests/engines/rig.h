/* Small random models with their trainers, and batches for them. */
#pragma once

#include "base/random.h"
#include "engines/models/weights.h"
#include "engines/train/losses.h"
#include "engines/train/optimizer.h"
#include "engines/train/runner.h"
#include "tests/engines/store/scratch.h"

enum { VOCABULARY = 24, MAX_LENGTH = 40 };
static const char TINY_MODEL[] = "configs/tiny_model";
static const char *const DECODERS[] = {"gpt2", "llama", "qwen2", "qwen3"};

static inline int between(uint64_t seed, uint64_t counter, int low, int high)
{
    return low + (int)(random_bits(seed, counter) % (uint64_t)(high - low + 1));
}

/* Makes the scratch folder a model's. A family ignores the others' keys. */
static inline const char *family_folder(const char *family, int blocks, int width, int mlp_width)
{
    char *config = string_format(
        "{\"model_type\": \"%s\", \"vocab_size\": %d, \"eos_token_id\": 0, "
        "\"initializer_range\": 0.1, \"max_position_embeddings\": 64, \"n_positions\": 64, "
        "\"num_hidden_layers\": %d, \"n_layer\": %d, \"hidden_size\": %d, \"n_embd\": %d, "
        "\"intermediate_size\": %d, \"n_inner\": %d, \"num_attention_heads\": 4, \"n_head\": 4, "
        "\"num_key_value_heads\": 2, \"head_dim\": 8, \"num_heads\": 4, \"d_kv\": 8, "
        "\"num_layers\": %d, \"d_model\": %d, \"d_ff\": %d}",
        family, VOCABULARY, blocks, blocks, width, width, mlp_width, mlp_width, blocks, width,
        mlp_width);
    put_text("config.json", config);
    free(config);
    return scratch.text;
}

typedef struct {
    Device *device;
    Model *model;
    Optimizer *optimizer;
    Runner *runner;
} Trainer;

/* Takes over the device. */
static inline Trainer trainer_begin(Device *device, const char *folder, ModelUse use,
                                    RunnerLimits limits)
{
    Error err;
    Trainer t = {device};
    assert_ok(model_create(&t.model, device, folder, use, &err));
    assert_ok(model_allocate_trainable(t.model, &err));
    if (!device->kernels->shapes_only)
        weights_randomize(t.model, 1);
    assert_ok(
        optimizer_create(&t.optimizer, t.model, (OptimizerSettings){true, 0.9, 0.95, 1e-8}, &err));
    assert_ok(runner_create(&t.runner, t.model, limits, &err));
    return t;
}

/* A critic's new head is zeros, and passes no gradient down. */
static inline void randomize_head_too(Trainer *t)
{
    t->model->shape.new_head = HEAD_STORED;
    weights_randomize(t->model, 1);
}

static inline void trainer_end(Trainer *t)
{
    runner_destroy(t->runner);
    optimizer_destroy(t->optimizer);
    model_destroy(t->model);
    assert_int_equal(t->device->allocated, 0);
    device_destroy(t->device);
}

static inline Sample *add_sample(Batch *batch, uint64_t prompt_key, int n_prompt, int n_reply)
{
    Sample *s = batch_add(batch);
    for (int t = 0; t < n_prompt; t++)
        tokens_push(&s->prompt, between(prompt_key, (uint64_t)t, 0, VOCABULARY - 1));
    for (int t = 0; t < n_reply; t++)
        tokens_push(&s->reply, between(99 + (uint64_t)s->id, (uint64_t)t, 0, VOCABULARY - 1));
    for (Column column = 0; column < N_COLUMNS && n_reply; column++)
        sample_column(s, column);
    return s;
}

/* Pairs with shared prompts, from the shortest to the longest that the limits allow. */
static inline Batch random_pairs(uint64_t seed, int pairs, int max_length)
{
    Batch batch = {0};
    for (uint64_t i = 0; i < 2 * (uint64_t)pairs; i++) {
        int n_prompt = between(seed, i / 2, 1, max_length - 1), most = max_length - n_prompt;
        int n_reply = i % 3 ? between(seed, 50 + i, 1, most) : most;
        Sample *s = add_sample(&batch, seed + i / 2, n_prompt, n_reply);
        for (int t = 0; t < n_reply; t++) {
            float value = random_normal(seed + i, (uint64_t)t);
            s->columns[ADVANTAGE].at[t] = s->columns[RETURN].at[t] = value;
            s->columns[REFERENCE_LOGPROB].at[t] = s->columns[OLD_LOGPROB].at[t] = -3;
        }
    }
    return batch;
}

/* Runs of up to `most` equal prompts, to draw replies for. */
static inline Batch random_prompts(uint64_t seed, int groups, int most, int max_length)
{
    Batch batch = {0};
    for (uint64_t group = 0; group < (uint64_t)groups; group++) {
        int length = between(seed, group, 1, max_length - 1);
        for (int i = between(seed, 100 + group, 1, most); i > 0; i--) {
            Sample *sample = add_sample(&batch, seed + group, length, 0);
            sample->key = random_bits(seed, 200 + (uint64_t)sample->id);
            sample->greedy = i == 3;
        }
    }
    return batch;
}

static inline Loss loss_of_kind(LossKind kind)
{
    return (Loss){kind,       20, 0.8, .clip_low = 0.2, .clip_high = 0.2, .entropy_coef = 0.1,
                  .beta = 0.1};
}

static inline ModelUse use_for(LossKind kind)
{
    return loss_reads_scalars(kind) ? USE_AS_CRITIC : USE_AS_LANGUAGE_MODEL;
}

static inline double loss_of(Trainer *t, const Batch *batch, Loss loss, bool backward)
{
    Error err;
    LossStats stats = {0};
    assert_ok(runner_loss(t->runner, batch, &loss, backward, 0, &stats, &err));
    return stats.loss;
}

/* With one rate for all parameters. */
static inline double take_step(Optimizer *optimizer, double lr)
{
    return optimizer_step(optimizer, lr, lr);
}

static inline uint64_t checksum_of(Device *device, Tensor x)
{
    uint64_t sum = 0;
    LAUNCH(device, checksum, &sum, x);
    return sum;
}

static inline void assert_same_reply(const Sample *a, const Sample *b)
{
    size_t bytes = (size_t)a->reply.n * sizeof(float);
    assert_true(a->reply.n > 0 && tokens_equal(&a->reply, &b->reply));
    assert_memory_equal(a->columns[SAMPLER_LOGPROB].at, b->columns[SAMPLER_LOGPROB].at, bytes);
    assert_memory_equal(a->columns[ENTROPY].at, b->columns[ENTROPY].at, bytes);
}
