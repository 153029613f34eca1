/* Training in 16 bits, on the emulated GPU. */
#include "engines/train/state.h"
#include "tests/cuda/emulated_gpu.h"
#include "tests/engines/rig.h"

static const RunnerLimits LIMITS = {30, MAX_LENGTH, 2, .trains = true};

static Trainer smallest_trainer(DType dtype)
{
    return trainer_begin(emulated_device(dtype), family_folder("llama", 1, 8, 8),
                         USE_AS_LANGUAGE_MODEL, LIMITS);
}

/* The caller frees them. */
static float *values_of(Device *device, Tensor x)
{
    float *values = NEW(float, (size_t)x.rows *x.cols);
    if (x.packed || x.dtype != F32)
        LAUNCH(device, export_rows, values, x, 0, x.rows);
    else
        LAUNCH(device, download, values, x);
    return values;
}

static float first_value(Device *device, Tensor x)
{
    float *values = values_of(device, x), first = values[0];
    free(values);
    return first;
}

static void take_tiny_steps(const Trainer *t, int steps)
{
    Param *gain = t->model->params[1];
    assert_int_equal(gain->kind, PARAM_GAIN);
    LAUNCH(t->device, upload, gain->var.grad, (float[8]){0.25F});
    for (int step = 0; step < steps; step++) {
        gain->var.grad_written = true;
        assert_near(take_step(t->optimizer, 1e-6), 0.25, 0);
    }
}

static void steps_too_small_for_bf16_add_up_in_the_master_across_a_resume(void **state UNUSED)
{
    Error err;
    Trainer first = smallest_trainer(BF16), t = smallest_trainer(BF16);
    Path saved = path_join(scratch.text, "saved");
    ModelOrigin origin = {scratch.text, scratch.text};
    take_tiny_steps(&first, 50);
    assert_ok(state_save(first.model, first.optimizer, &origin, saved.text, &err));
    trainer_end(&first);
    assert_ok(state_restore(t.model, t.optimizer, saved.text, &err));
    take_tiny_steps(&t, 50);
    Param *gain = t.model->params[1];
    /* Each step rounds to fp32, by at most 3e-8. */
    assert_near(first_value(t.device, param_in(gain, t.model->master)), 1 - 1e-4, 3e-6);
    assert_near(first_value(t.device, gain->var.value), 1, 0);
    gain->var.grad_written = true;
    take_step(t.optimizer, 0.25);
    assert_near(first_value(t.device, gain->var.value), 0.75, 0);
    trainer_end(&t);
}

/* Adam would hide the scale, since it divides by the gradient's size. */
static void the_loss_scale_reaches_neither_the_step_nor_the_clipping(void **state UNUSED)
{
    Error err;
    Trainer t = smallest_trainer(F16);
    optimizer_destroy(t.optimizer);
    assert_ok(optimizer_create(&t.optimizer, t.model, (OptimizerSettings){.max_norm = 1}, &err));
    Var *gain = &t.model->params[1]->var;
    const float gradients[] = {0.5F, 4}, weights[] = {0.875F, 0.625F};
    for (int step = 0; step < 2; step++) {
        LAUNCH(t.device, upload, gain->grad, (float[8]){gradients[step] * t.model->loss_scale});
        gain->grad_written = true;
        assert_near(take_step(t.optimizer, 0.25), gradients[step], 0);
        assert_near(first_value(t.device, gain->value), weights[step], 0);
    }
    trainer_end(&t);
}

static Text export_to(const Trainer *t, const char *name)
{
    Error err;
    Text bytes = {0};
    Path folder = path_join(scratch.text, name);
    assert_ok(weights_export(t->model, TINY_MODEL, folder.text, &err));
    assert_ok(file_read(path_join(folder.text, "model.safetensors").text, 1 << 20, &bytes, &err));
    return bytes;
}

static void check_rounded_copy(const Trainer *t, double unit)
{
    for (size_t i = 0; i < t->model->n_params; i++) {
        Tensor weight = t->model->params[i]->var.value;
        float *rounded = values_of(t->device, weight);
        float *exact = values_of(t->device, param_in(t->model->params[i], t->model->master));
        for (int k = 0; k < weight.rows * weight.cols; k++)
            assert_near(rounded[k], exact[k], unit * fabsf(exact[k]) + 0x1p-25);
        free(rounded);
        free(exact);
    }
}

static double unit_of(DType dtype)
{
    return dtype == BF16 ? 0x1p-8 : 0x1p-11;
}

static void an_fp32_checkpoint_comes_back_unrounded(void **state UNUSED)
{
    Error err;
    for (DType dtype = BF16; dtype <= F16; dtype++) {
        const char *family = dtype == BF16 ? "gpt2" : "qwen2";
        const char *folder = family_folder(family, 1, 20, 36);
        Trainer cpu = trainer_begin(device_create(&portable_kernels, 1), folder,
                                    USE_AS_LANGUAGE_MODEL, LIMITS);
        Batch batch = random_pairs(1, 1, 12);
        loss_of(&cpu, &batch, loss_of_kind(LOSS_WEIGHTED), true);
        take_step(cpu.optimizer, 0.0123); /* So that gains and biases are not round either. */
        Text saved = export_to(&cpu, family);

        Trainer gpu = trainer_begin(emulated_device(dtype), folder, USE_AS_LANGUAGE_MODEL, LIMITS);
        assert_ok(weights_load(gpu.model, path_join(scratch.text, family).text, &err));
        check_rounded_copy(&gpu, unit_of(dtype));
        Text again = export_to(&gpu, dtype == BF16 ? "bf16" : "fp16");
        assert_int_equal(again.length, saved.length);
        assert_memory_equal(again.data, saved.data, saved.length);
        text_free(&saved);
        text_free(&again);
        batch_free(&batch);
        trainer_end(&cpu);
        trainer_end(&gpu);
    }
}

static void take_rounded_weights(const Trainer *cpu, const Trainer *gpu)
{
    for (size_t i = 0; i < cpu->model->n_params; i++) {
        Tensor w = cpu->model->params[i]->var.value;
        float *rounded = values_of(gpu->device, gpu->model->params[i]->var.value);
        if (w.packed)
            LAUNCH(cpu->device, import_rows, w, 0, w.rows, rounded);
        else
            LAUNCH(cpu->device, upload, w, rounded);
        free(rounded);
    }
}

/* The length of the difference over that of the CPU's gradient, for some of the parameters. */
static double gradient_error(const Trainer *gpu, const Trainer *cpu, size_t first, size_t count)
{
    double errors = 0, squares = 0;
    for (size_t param = first; param < first + count; param++) {
        Tensor gradient = cpu->model->params[param]->var.grad;
        float *wanted = values_of(cpu->device, gradient);
        float *got = values_of(gpu->device, gpu->model->params[param]->var.grad);
        for (int i = 0; i < gradient.rows * gradient.cols; i++) {
            errors += pow(got[i] / gpu->model->loss_scale - wanted[i], 2);
            squares += pow(wanted[i], 2);
        }
        free(wanted);
        free(got);
    }
    return sqrt(errors / squares);
}

/* Some 60 roundings of activations and their gradients lie on a gradient's path. Each is 0.42 units
 * on average and they are independent, which makes about 3 units; the whole gradient gets twice
 * that. One parameter gets more, since the terms of a few gains or biases can nearly cancel. In
 * fp32 every addition rounds too, so the bound is the one between the CPU's back ends. */
static void check_gradients(const char *family, LossKind kind, DType dtype, bool recomputes)
{
    double bound = dtype == F32 ? 1e-5 : 6 * unit_of(dtype);
    double param_bound = dtype == F32 ? bound : 4 * bound;
    const char *folder = family_folder(family, 2, 32, 40);
    RunnerLimits limits = LIMITS;
    Trainer cpu = trainer_begin(device_create(&portable_kernels, 1), folder, use_for(kind), limits);
    limits.recomputes = recomputes;
    Trainer gpu = trainer_begin(emulated_device(dtype), folder, use_for(kind), limits);
    randomize_head_too(&gpu);
    take_rounded_weights(&cpu, &gpu);
    gpu.model->loss_scale = fminf(gpu.model->loss_scale, 1024);
    Batch batch = random_pairs(2, 2, 20);
    double loss = loss_of(&cpu, &batch, loss_of_kind(kind), true);
    assert_near(loss_of(&gpu, &batch, loss_of_kind(kind), true), loss, bound * fmax(1, fabs(loss)));
    assert_near(gradient_error(&gpu, &cpu, 0, cpu.model->n_params), 0, bound);
    for (size_t i = 0; i < cpu.model->n_params; i++) {
        double error = gradient_error(&gpu, &cpu, i, 1);
        if (!(error < param_bound))
            fail_msg("%s: %s is off by %.2g", family, cpu.model->params[i]->segments[0].name,
                     error);
    }
    assert_near(take_step(gpu.optimizer, 0) / take_step(cpu.optimizer, 0), 1, bound);
    batch_free(&batch);
    trainer_end(&cpu);
    trainer_end(&gpu);
}

static void gradients_are_the_cpus_within_rounding(void **state UNUSED)
{
    for (DType dtype = F32; dtype <= F16; dtype++) {
        check_gradients("gpt2", LOSS_WEIGHTED, dtype, false);
        check_gradients("llama", LOSS_PREFERENCE, dtype, true);
        check_gradients("qwen2", LOSS_VALUE, dtype, false);
        check_gradients("qwen3", LOSS_WEIGHTED, dtype, true);
    }
}

static double train_step(Trainer *t, const Batch *batch)
{
    loss_of(t, batch, loss_of_kind(LOSS_WEIGHTED), true);
    return take_step(t->optimizer, 1e-2);
}

static uint64_t all_weights(const Trainer *t)
{
    return checksum_of(t->device, t->model->weights) ^ checksum_of(t->device, t->model->master);
}

/* The moments and the step count show in the steps that follow, which a twin takes too. */
static void an_fp16_overflow_only_halves_the_scale(void **state UNUSED)
{
    Trainer hit = smallest_trainer(F16), clean = smallest_trainer(F16);
    assert_near(hit.model->loss_scale, 65536, 0);
    Batch batch = random_pairs(3, 1, 10);
    hit.model->loss_scale = clean.model->loss_scale = 64;
    assert_near(train_step(&hit, &batch), train_step(&clean, &batch), 0);

    uint64_t before = all_weights(&hit);
    float scale = hit.model->loss_scale = 1 << 24;
    while (!isfinite(train_step(&hit, &batch))) {
        assert_int_equal(all_weights(&hit), before);
        assert_near(hit.model->loss_scale, scale /= 2, 0);
        assert_true(scale > 64);
    }
    assert_true(scale < 1 << 23);
    assert_near(hit.model->loss_scale, scale, 0);
    assert_int_not_equal(all_weights(&hit), before);
    clean.model->loss_scale = scale;
    assert_true(train_step(&clean, &batch) > 0);
    assert_int_equal(all_weights(&hit), all_weights(&clean));

    for (int good_steps = 1; good_steps < 200; good_steps++) {
        assert_near(hit.model->loss_scale, scale, 0);
        take_step(hit.optimizer, 0);
    }
    assert_near(hit.model->loss_scale, 2 * scale, 0);
    batch_free(&batch);
    trainer_end(&hit);
    trainer_end(&clean);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(steps_too_small_for_bf16_add_up_in_the_master_across_a_resume),
        SCRATCH_TEST(the_loss_scale_reaches_neither_the_step_nor_the_clipping),
        SCRATCH_TEST(an_fp32_checkpoint_comes_back_unrounded),
        SCRATCH_TEST(gradients_are_the_cpus_within_rounding),
        SCRATCH_TEST(an_fp16_overflow_only_halves_the_scale),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
