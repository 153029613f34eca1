/* The tape, the losses and the optimizer together, on a small random model. */
#include "engines/train/losses.h"
#include "tests/engines/rig.h"

static Trainer trainer_on(Device *device, ModelUse use, int micro_batch_tokens)
{
    return trainer_begin(device, TINY_MODEL, use,
                         (RunnerLimits){micro_batch_tokens, MAX_LENGTH, 2, .trains = true});
}

static Trainer trainer(ModelUse use, int micro_batch_tokens)
{
    return trainer_on(device_create(&portable_kernels, 1), use, micro_batch_tokens);
}

static uint64_t checksum(Trainer *t)
{
    return checksum_of(t->device, t->model->weights);
}

static void micro_batches_and_back_ends_change_rounding_only(void **state UNUSED)
{
    for (uint64_t seed = 0; seed < 4; seed++) {
        Batch batch = random_pairs(seed, 5, MAX_LENGTH);
        Loss loss = {seed % 2 ? LOSS_PREFERENCE : LOSS_WEIGHTED, 5, 0.8, .entropy_coef = 0.1,
                     .beta = 0.1};
        Trainer trainers[] = {
            trainer_on(device_create(&reference_kernels, 1), USE_AS_LANGUAGE_MODEL, 1000),
            trainer(USE_AS_LANGUAGE_MODEL, 1000), trainer(USE_AS_LANGUAGE_MODEL, 90),
            trainer(USE_AS_LANGUAGE_MODEL, 1)};
        double losses[4], norms[4];
        for (int i = 0; i < 4; i++) {
            losses[i] = loss_of(&trainers[i], &batch, loss, true);
            norms[i] = take_step(trainers[i].optimizer, 0);
            assert_near(losses[i], losses[i ? 1 : 0], 1e-12);
            assert_near(losses[i], losses[0], 1e-5);
            assert_near(norms[i] / norms[0], 1, 1e-5);
            trainer_end(&trainers[i]);
        }
        batch_free(&batch);
    }
}

static void the_denominator_is_the_whole_step(void **state UNUSED)
{
    Batch batch = {0};
    add_sample(&batch, 1, 2, 1)->columns[RETURN].at[0] = sqrtf(8); /* A loss of 4; values are 0. */
    add_sample(&batch, 2, 2, 3);
    for (int tokens = 1; tokens <= 100; tokens *= 100) {
        Trainer t = trainer(USE_AS_CRITIC, tokens);
        assert_near(loss_of(&t, &batch, (Loss){LOSS_VALUE, 4}, true), 1, 1e-6);
        trainer_end(&t);
    }
    batch_free(&batch);
}

static void a_nan_gradient_changes_no_state(void **state UNUSED)
{
    Batch batch = random_pairs(7, 5, MAX_LENGTH);
    Loss loss = {LOSS_WEIGHTED, 100};
    Trainer clean = trainer(USE_AS_LANGUAGE_MODEL, 0), hit = trainer(USE_AS_LANGUAGE_MODEL, 0);
    for (int step = 0; step < 2; step++) {
        float *advantage = batch.samples[3].columns[ADVANTAGE].at, good = *advantage;
        *advantage = NAN;
        loss_of(&hit, &batch, loss, true);
        assert_true(isnan(take_step(hit.optimizer, 1e-2)));
        *advantage = good;

        uint64_t before = checksum(&hit);
        for (Trainer *t = &clean; t; t = t == &clean ? &hit : NULL) {
            loss_of(t, &batch, loss, true);
            assert_true(take_step(t->optimizer, 1e-2) > 0);
        }
        assert_int_equal(checksum(&hit), checksum(&clean));
        assert_int_not_equal(checksum(&hit), before);
    }
    trainer_end(&clean);
    trainer_end(&hit);
    batch_free(&batch);
}

static void the_gap_is_measured_on_the_current_version(void **state UNUSED)
{
    Error err;
    Batch batch = random_pairs(3, 5, MAX_LENGTH);
    Trainer t = trainer(USE_AS_LANGUAGE_MODEL, 0);
    assert_ok(runner_score_tokens(t.runner, &batch, 1, SAMPLER_LOGPROB, &err));
    float *logprob = batch.samples[4].columns[SAMPLER_LOGPROB].at;
    for (int round = 0; round < 3; round++) {
        LossStats stats = {0};
        assert_ok(runner_loss(t.runner, &batch, &(Loss){LOSS_WEIGHTED, 1}, false, 0, &stats, &err));
        assert_true((stats.gap > 0) == (round == 1));
        assert_int_equal(stats.gap_tokens,
                         batch_reply_tokens(&batch) - (round == 2 ? batch.samples[4].reply.n : 0));
        *logprob = nextafterf(*logprob, 0);
        batch.samples[4].version = round;
    }
    trainer_end(&t);
    batch_free(&batch);
}

static void extreme_ratios_stay_finite(void **state UNUSED)
{
    Batch batch = {0};
    Sample *s = add_sample(&batch, 1, 1, 1);
    s->columns[OLD_LOGPROB].at[0] = -101;
    s->columns[ADVANTAGE].at[0] = -1;
    LossStats stats = {0};
    Loss loss = {LOSS_CLIPPED, 1, .clip_low = 0.2, .clip_high = 0.2};
    assert_true(isfinite(token_loss(&loss, s, 0, (TokenStats){-1}, &stats).logprob));
    assert_true(isfinite((float)stats.loss));

    /* The sampler found the token 3 times less likely than the policy did; the weight stops at 2.
     */
    s->columns[OLD_LOGPROB].at[0] = -1;
    s->columns[SAMPLER_LOGPROB].at[0] = -1 - logf(3);
    loss.importance_cap = 2;
    assert_near(token_loss(&loss, s, 0, (TokenStats){-1}, &stats).logprob, 2, 1e-6);
    batch_free(&batch);
}

static void shapes_alone_give_the_memory(void **state UNUSED)
{
    Trainer real = trainer(USE_AS_LANGUAGE_MODEL, 200);
    Trainer plan =
        trainer_on(device_create_shapes(&portable_kernels, F32), USE_AS_LANGUAGE_MODEL, 200);
    assert_null(plan.model->weights.data);
    assert_int_equal(plan.device->allocated, real.device->allocated);
    trainer_end(&real);
    trainer_end(&plan);
}

static void a_shared_prompt_is_computed_once(void **state UNUSED)
{
    double flops[2];
    for (int shared = 0; shared < 2; shared++) {
        Batch batch = {0};
        add_sample(&batch, 1, 36, 2);
        add_sample(&batch, shared ? 1 : 2, 36, 2);
        Trainer t = trainer(USE_AS_LANGUAGE_MODEL, 0);
        loss_of(&t, &batch, (Loss){LOSS_PREFERENCE, 1, .beta = 0.1}, true);
        flops[shared] = runner_flops(t.runner);
        trainer_end(&t);
        batch_free(&batch);
    }
    assert_true(flops[1] < 0.56 * flops[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(micro_batches_and_back_ends_change_rounding_only),
        cmocka_unit_test(the_denominator_is_the_whole_step),
        cmocka_unit_test(a_nan_gradient_changes_no_state),
        cmocka_unit_test(the_gap_is_measured_on_the_current_version),
        cmocka_unit_test(extreme_ratios_stay_finite),
        cmocka_unit_test(shapes_alone_give_the_memory),
        cmocka_unit_test(a_shared_prompt_is_computed_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
