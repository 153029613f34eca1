/* Recomputing the blocks changes the memory and nothing else. */
#include "tests/engines/rig.h"

static Device *cpu(void)
{
    Error err;
    const Kernels *kernels;
    assert_ok(cpu_kernels(&kernels, &err));
    return device_create(kernels, 1);
}

static void check_same_training(const char *folder, LossKind kind, int micro_batch_tokens)
{
    Batch batch = random_pairs(kind, 4, MAX_LENGTH);
    Trainer trainers[2];
    for (int i = 0; i < 2; i++) {
        RunnerLimits limits = {micro_batch_tokens, MAX_LENGTH, 2, true, .recomputes = i};
        trainers[i] = trainer_begin(cpu(), folder, use_for(kind), limits);
        randomize_head_too(&trainers[i]);
    }
    Trainer *stored = &trainers[0], *recomputed = &trainers[1];
    for (int step = 0; step < 2; step++) {
        double loss = loss_of(stored, &batch, loss_of_kind(kind), true);
        assert_near(loss_of(recomputed, &batch, loss_of_kind(kind), true), loss, 0);
        for (size_t i = 0; i < stored->model->n_params; i++) {
            const Var *a = &stored->model->params[i]->var, *b = &recomputed->model->params[i]->var;
            assert_true(a->grad_written && b->grad_written);
            assert_memory_equal(a->grad.data, b->grad.data, tensor_bytes(a->grad));
        }
        double norm = take_step(stored->optimizer, 1e-3);
        assert_true(norm > 0);
        assert_near(take_step(recomputed->optimizer, 1e-3), norm, 0);
    }
    assert_near(runner_flops(recomputed->runner), runner_flops(stored->runner), 0);
    trainer_end(stored);
    trainer_end(recomputed);
    batch_free(&batch);
}

static void gradients_and_useful_flops_are_those_of_stored_activations(void **state UNUSED)
{
    for (size_t family = 0; family < LENGTH(DECODERS); family++) {
        for (LossKind kind = 0; kind <= LOSS_RANKING; kind++) {
            check_same_training(family_folder(DECODERS[family], 3, 32, 48), kind, 70);
            check_same_training(family_folder(DECODERS[family], 1, 32, 48), kind, 1000);
        }
    }
}

/* Of the runner alone. */
static size_t planned_bytes(const char *folder, bool recomputes)
{
    Trainer t = trainer_begin(device_create_shapes(&portable_kernels, F32), folder,
                              USE_AS_LANGUAGE_MODEL, (RunnerLimits){4096, 64, 1, true, recomputes});
    size_t bytes = t.device->allocated - t.device->kept;
    trainer_end(&t);
    return bytes;
}

static void the_plan_keeps_one_row_of_activations_a_block(void **state UNUSED)
{
    for (size_t family = 0; family < LENGTH(DECODERS); family++) {
        size_t shallow = planned_bytes(family_folder(DECODERS[family], 4, 256, 1024), true);
        const char *deep = family_folder(DECODERS[family], 24, 256, 1024);
        assert_int_equal(planned_bytes(deep, true) - shallow, sizeof(float) * 20 * 4096 * 256);
        assert_true(4 * planned_bytes(deep, true) < planned_bytes(deep, false));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(gradients_and_useful_flops_are_those_of_stored_activations),
        SCRATCH_TEST(the_plan_keeps_one_row_of_activations_a_block),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
