/* Saving and restoring a trainer in 16 bits, on the emulated GPU. */
#include "engines/train/state_export.h"
#include "tests/cuda/emulated_gpu.h"
#include "tests/engines/train/resumed.h"

static Error err;

static void bf16_continues_from_its_master(void **state UNUSED)
{
    Setup setup = {"gpt2", ADAM};
    Trainer t = fresh(emulated_device(BF16), &setup);
    train(&t, 0, 1);
    check_continues(t, emulated_device(BF16), &setup, 1);
}

static void fp16_continues_at_its_loss_scale_after_an_overflow(void **state UNUSED)
{
    Setup setup = {"llama", ADAM, {3}};
    Trainer t = fresh(emulated_device(F16), &setup);
    t.model->loss_scale = 0x1p30F;
    train(&t, 0, 1);
    assert_true(t.model->loss_scale == 0x1p29F);
    t.model->loss_scale = 64;
    train(&t, 1, 2);
    assert_int_equal(optimizer_state(t.optimizer)->steps_at_scale, 1);
    check_continues(t, emulated_device(F16), &setup, 1);

    Trainer cpu = restored(device_create(&portable_kernels, 1), &setup, "end");
    assert_true(cpu.model->loss_scale == 1);
    trainer_end(&cpu);
}

static void a_state_moves_between_devices_unrounded(void **state UNUSED)
{
    Setup setup = {"qwen2", ADAM, .is_critic = true};
    Trainer cpu = fresh(device_create(&portable_kernels, 1), &setup);
    train(&cpu, 0, 2);
    save(&cpu, "cpu");
    Trainer gpu = restored(emulated_device(BF16), &setup, "cpu");
    save(&gpu, "gpu");
    assert_true(same_file("cpu", "gpu", "model.safetensors"));
    assert_true(same_file("cpu", "gpu", "optimizer/exp_avg.safetensors"));
    assert_true(same_file("cpu", "gpu", "optimizer/exp_avg_sq.safetensors"));
    assert_true(same_file("cpu", "gpu", "optimizer/ema.safetensors"));
    double loss = train(&cpu, 2, 3);
    assert_near(train(&gpu, 2, 3), loss, 0x1p-6 * loss);
    trainer_end(&cpu);
    trainer_end(&gpu);
}

static void an_export_merges_into_the_base_as_the_gpu_rounded_it(void **state UNUSED)
{
    Setup setup = {"gpt2", ADAM, {3}};
    Trainer cpu = fresh(device_create(&portable_kernels, 1), &setup);
    train(&cpu, 0, 2);
    save(&cpu, "cpu");
    for (DType dtype = BF16; dtype <= F16; dtype++) {
        Trainer gpu = restored(emulated_device(dtype), &setup, "cpu");
        save(&gpu, "gpu");
        assert_ok(weights_export(gpu.model, scratch.text, at("direct").text, &err));
        assert_ok(folder_create_empty(at("exported").text, &err));
        assert_ok(
            state_export(cpu.device, at("gpu").text, &(StateExport){0}, at("exported").text, &err));
        assert_same_files("direct", "exported");
        trainer_end(&gpu);
    }
    trainer_end(&cpu);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(bf16_continues_from_its_master),
        SCRATCH_TEST(fp16_continues_at_its_loss_scale_after_an_overflow),
        SCRATCH_TEST(a_state_moves_between_devices_unrounded),
        SCRATCH_TEST(an_export_merges_into_the_base_as_the_gpu_rounded_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
