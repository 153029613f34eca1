#include <signal.h>
#include <sys/resource.h>

#include "engines/train/state_export.h"
#include "tests/captured_log.h"
#include "tests/engines/train/resumed.h"

static Error err;

static Device *cpu(void)
{
    return device_create(&portable_kernels, 1);
}

static Trainer after_two_steps(const Setup *setup)
{
    Trainer t = fresh(cpu(), setup);
    train(&t, 0, 2);
    return t;
}

static void save_after_two_steps(const Setup *setup)
{
    Trainer t = after_two_steps(setup);
    save(&t, "saved");
    trainer_end(&t);
}

static void a_restored_trainer_continues_bit_for_bit(void **state UNUSED)
{
    for (size_t family = 0; family < LENGTH(DECODERS); family++) {
        for (int variant = 0; variant < 8; variant++) {
            Setup setup = {
                DECODERS[family], variant & 1 ? SGD : ADAM, {variant & 2 ? 3 : 0}, variant & 4};
            check_continues(after_two_steps(&setup), cpu(), &setup, 2);
        }
    }
}

static void an_adapter_of_part_of_a_fused_layer_continues(void **state UNUSED)
{
    Setup setup = {"llama", ADAM, {3, 0.1, true, {(char *[]){"q_proj", "v_proj", "up_proj"}, 3}}};
    check_continues(after_two_steps(&setup), cpu(), &setup, 2);
}

static void a_variance_that_has_overflowed_is_kept(void **state UNUSED)
{
    Setup setup = {"gpt2", {true, 0.9, 0.95, 1e-8}};
    Trainer t = after_two_steps(&setup);
    Tensor variance = optimizer_state(t.optimizer)->variance;
    LAUNCH(t.device, upload, param_in(param_of(t.model->final_norm.weight), variance),
           (float[20]){INFINITY});
    check_continues(t, cpu(), &setup, 2);
}

static void wrecked_weights_are_not_saved(void **state UNUSED)
{
    Trainer t = fresh(cpu(), &(Setup){"gpt2", ADAM});
    LAUNCH(t.device, upload, t.model->final_norm.weight->value, (float[20]){INFINITY});
    assert_int_equal(try_save(&t, "saved", &err), FAILED);
    assert_non_null(strstr(err.message, "ln_f.weight"));
    assert_false(is_folder(at("saved").text));
    trainer_end(&t);
}

static void the_files_do_not_depend_on_the_layout(void **state UNUSED)
{
    Setup setup = {"gpt2", ADAM};
    save_after_two_steps(&setup);
    Trainer plain = restored(device_create(&reference_kernels, 1), &setup, "saved");
    save(&plain, "again");
    assert_same_files("saved", "again");
    trainer_end(&plain);
}

/* Stands in for a full disk. Returns the limit before. */
static rlim_t limit_file_size(rlim_t bytes)
{
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, before.rlim_max});
    return before.rlim_cur;
}

static void a_failed_write_leaves_nothing_and_training_goes_on(void **state UNUSED)
{
    Setup setup = {"llama", ADAM};
    Trainer t = after_two_steps(&setup), undisturbed = after_two_steps(&setup);
    rlim_t usual = limit_file_size(5000);
    Status status = try_save(&t, "saved", &err);
    limit_file_size(usual);
    assert_int_equal(status, FAILED);
    assert_non_null(strstr(err.message, "cannot write"));
    assert_false(is_folder(at("saved").text));
    train(&t, 2, 3);
    train(&undisturbed, 2, 3);
    assert_same_state(&t, &undisturbed);
    trainer_end(&undisturbed);
    check_continues(t, cpu(), &setup, 1);
}

static void what_was_not_kept_starts_afresh_with_a_warning(void **state UNUSED)
{
    save_after_two_steps(&(Setup){"gpt2", SGD});
    capture_log();
    Setup adam = {"gpt2", ADAM};
    Trainer t = restored(cpu(), &adam, "saved"), started = setup_begin(cpu(), &adam);
    assert_logged("moments start at zero");
    assert_logged("no moving average");
    assert_ok(weights_load(started.model, at("saved").text, &err));
    optimizer_start_average(started.optimizer);
    assert_same_state(&t, &started);
    trainer_end(&t);
    trainer_end(&started);
}

static void check_refused(const Setup *setup, const char *fragment)
{
    Trainer t = setup_begin(cpu(), setup);
    assert_refused(state_restore(t.model, t.optimizer, at("saved").text, &err), fragment);
    trainer_end(&t);
}

static void a_missing_file_is_an_error(void **state UNUSED)
{
    const char *names[] = {"model.safetensors", "optimizer/state.json", "optimizer/ema.safetensors",
                           "optimizer/exp_avg.safetensors", "optimizer/exp_avg_sq.safetensors"};
    Setup setup = {"gpt2", ADAM};
    for (size_t i = 0; i < LENGTH(names); i++) {
        save_after_two_steps(&setup);
        assert_int_equal(remove(path_join(at("saved").text, names[i]).text), 0);
        check_refused(&setup, names[i]);
    }
}

static void another_shape_or_adapter_is_refused(void **state UNUSED)
{
    save_after_two_steps(&(Setup){"llama", ADAM});
    check_refused(&(Setup){"qwen3", ADAM}, "lacks tensor model.layers.0.self_attn.q_norm");
    check_refused(&(Setup){"llama", ADAM, {2}}, "trained without LoRA");
    Trainer wider = trainer_begin(cpu(), family_folder("llama", 1, 24, 36), USE_AS_LANGUAGE_MODEL,
                                  (RunnerLimits){SHORT, SHORT, 1, .trains = true});
    assert_refused(state_restore(wider.model, wider.optimizer, at("saved").text, &err),
                   "has shape [24, 20], but this model's has [24, 24]");
    trainer_end(&wider);

    save_after_two_steps(&(Setup){"llama", ADAM, {2}});
    check_refused(&(Setup){"llama", ADAM}, "trained with LoRA");
    check_refused(&(Setup){"llama", ADAM, {4}}, "rank 2, and this run of rank 4");
    check_refused(&(Setup){"llama", ADAM, {2, 7}}, "alpha 4");
    check_refused(&(Setup){"llama", ADAM, {2, .targets = {(char *[]){"q_proj"}, 1}}},
                  "k_proj.lora_A.weight, which this model does not train");
}

static void an_export_is_what_the_trainer_would_have_saved(void **state UNUSED)
{
    for (int variant = 0; variant < 16; variant++) {
        Setup setup = {DECODERS[variant & 1], ADAM, {variant & 2 ? 3 : 0}, variant & 4};
        StateExport request = {.is_critic = setup.is_critic, .average = variant & 8};
        Trainer t = after_two_steps(&setup);
        save(&t, "saved");
        Model view =
            request.average ? model_with_values(t.model, optimizer_average(t.optimizer)) : *t.model;
        assert_ok(weights_export(&view, scratch.text, at("direct").text, &err));
        assert_ok(folder_create_empty(at("exported").text, &err));
        assert_ok(state_export(t.device, at("saved").text, &request, at("exported").text, &err));
        assert_same_files("direct", "exported");
        trainer_end(&t);
    }
}

static void saving_a_model_clears_up_after_a_killed_save(void **state UNUSED)
{
    Trainer t = fresh(cpu(), &(Setup){"gpt2"});
    assert_ok(folder_create(at("model.partial").text, &err));
    assert_ok(folder_create(at("model.replaced").text, &err));
    put_text("model.partial/stale", "");
    put_text("model.replaced/earlier", "");
    rlim_t usual = limit_file_size(5000);
    Status status = weights_export(t.model, scratch.text, at("model").text, &err);
    limit_file_size(usual);
    assert_int_equal(status, FAILED);
    assert_true(is_file(at("model/earlier").text));
    assert_false(is_folder(at("model.partial").text));

    assert_ok(folder_create(at("model.partial").text, &err));
    put_text("model.partial/stale", "");
    assert_ok(weights_export(t.model, scratch.text, at("model").text, &err));
    assert_true(is_file(at("model/model.safetensors").text));
    assert_false(is_file(at("model/earlier").text) || is_file(at("model/stale").text));
    assert_false(is_folder(at("model.partial").text) || is_folder(at("model.replaced").text));
    trainer_end(&t);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_restored_trainer_continues_bit_for_bit),
        SCRATCH_TEST(an_adapter_of_part_of_a_fused_layer_continues),
        SCRATCH_TEST(a_variance_that_has_overflowed_is_kept),
        SCRATCH_TEST(wrecked_weights_are_not_saved),
        SCRATCH_TEST(the_files_do_not_depend_on_the_layout),
        SCRATCH_TEST(a_failed_write_leaves_nothing_and_training_goes_on),
        SCRATCH_TEST(what_was_not_kept_starts_afresh_with_a_warning),
        SCRATCH_TEST(a_missing_file_is_an_error),
        SCRATCH_TEST(another_shape_or_adapter_is_refused),
        SCRATCH_TEST(an_export_is_what_the_trainer_would_have_saved),
        SCRATCH_TEST(saving_a_model_clears_up_after_a_killed_save),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
