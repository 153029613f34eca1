/* The losses of labels, what a runner refuses, and distillation's fixed points. */
#include "engines/train/label_losses.h"
#include "tests/engines/rig.h"

enum { LABELS = 4 };

static double label_loss_at(LossKind kind, const Sample *sample, float *outputs, LossStats *stats)
{
    *stats = (LossStats){0};
    label_loss(&(Loss){kind, 3}, sample, outputs, LABELS, stats);
    return stats->loss;
}

/* Outputs and steps are multiples of 2^-10, so the differences are exact but for their O(h^2). */
static void label_gradients_are_finite_differences(void **state UNUSED)
{
    const float h = 1.0F / 1024;
    for (uint64_t seed = 0; seed < 90; seed++) {
        LossKind kind = LOSS_CLASS + seed % 3;
        float at[LABELS], targets[LABELS], gradient[LABELS];
        for (uint64_t i = 0; i < LABELS; i++) {
            gradient[i] = at[i] = (float)between(seed, i, -4000, 4000) * (seed % 5 ? h : 64 * h);
            targets[i] = (float)between(seed, 9 + i, 0, kind == LOSS_MULTI_LABEL ? 1 : LABELS - 1);
        }
        Sample sample = {.targets = {targets, kind == LOSS_CLASS ? 1 : LABELS}};
        LossStats stats;
        label_loss_at(kind, &sample, gradient, &stats);
        for (int i = 0; i < LABELS; i++) {
            double sides[2];
            for (int side = 0; side < 2; side++) {
                float moved[LABELS];
                memcpy(moved, at, sizeof at);
                moved[i] += side ? h : -h;
                sides[side] = label_loss_at(kind, &sample, moved, &stats);
            }
            assert_near(gradient[i], (sides[1] - sides[0]) / (2 * h),
                        1e-6 * (1 + fabsf(gradient[i])));
        }
    }
}

static void assert_loss_refused(const Trainer *t, const Batch *batch, Loss loss, const char *words)
{
    Error err;
    assert_int_equal(runner_loss(t->runner, batch, &loss, false, 0, &(LossStats){0}, &err), FAILED);
    if (!strstr(err.message, words))
        fail_msg("\"%s\" lacks \"%s\"", err.message, words);
}

static void targets_that_do_not_fit_the_head_are_refused(void **state UNUSED)
{
    Error err;
    float targets[] = {LABELS, 0.5F, 1, 0};
    Batch batch = {&(Sample){.targets = {targets, 1}}, 1};
    assert_int_equal(targets_check(&(Loss){LOSS_CLASS}, &batch, LABELS, &err), FAILED);
    assert_ok(targets_check(&(Loss){LOSS_CLASS}, &batch, LABELS + 1, &err));
    assert_int_equal(targets_check(&(Loss){LOSS_REGRESSION}, &batch, LABELS, &err), FAILED);
    assert_int_equal(targets_check(&(Loss){LOSS_MASKED, .sample_weight = 1}, &batch, 0, &err),
                     FAILED);
    batch.samples->targets.n = LABELS;
    assert_ok(targets_check(&(Loss){LOSS_REGRESSION}, &batch, LABELS, &err));
    assert_int_equal(targets_check(&(Loss){LOSS_MULTI_LABEL}, &batch, LABELS, &err), FAILED);
    batch.samples->targets = (Floats){targets + 1, 1};
    assert_int_equal(targets_check(&(Loss){LOSS_CLASS}, &batch, LABELS, &err), FAILED);
}

static Trainer small(ModelUse use, Lessons lessons)
{
    Device *device = device_create(&portable_kernels, 1);
    return trainer_begin(device, family_folder("llama", 1, 16, 16), use,
                         (RunnerLimits){30, MAX_LENGTH, 1, true, .lessons = lessons});
}

static void a_decoder_refuses_what_it_cannot_compute(void **state UNUSED)
{
    Trainer t = small(USE_AS_LANGUAGE_MODEL, (Lessons){IS_TAUGHT, 2});
    Batch batch = {0};
    Sample *s = add_sample(&batch, 1, 2, 2);
    Loss lesson = {LOSS_DISTILL, 1, 1, .teaching = {VOCABULARY, 2}};
    assert_loss_refused(&t, &batch, (Loss){LOSS_MASKED, 1}, "not prepared");
    assert_loss_refused(&t, &batch, (Loss){LOSS_CLASS, 1}, "not prepared");
    assert_loss_refused(&t, &batch, (Loss){LOSS_DISTILL, 1, 1, .teaching = {VOCABULARY}},
                        "not prepared");
    assert_loss_refused(&t, &batch, lesson, "lacks the teacher's");
    s->teacher_probs = (Floats){NEW(float, 4), 4};
    tokens_append(&s->teacher_ids, (int32_t[]){0, 1, 2, VOCABULARY}, 4);
    assert_loss_refused(&t, &batch, lesson, "outside the vocabulary");
    tokens_append(&s->places, (int32_t[]){0, 1}, 2);
    assert_loss_refused(&t, &batch, (Loss){LOSS_LIKELIHOOD, 1}, "masked places");
    batch_free(&batch);

    add_sample(&batch, 1, 1, MAX_LENGTH); /* The last token is only a target. */
    double alone = loss_of(&t, &batch, (Loss){LOSS_LIKELIHOOD, 1}, true);
    add_sample(&batch, 2, 3, 1)->columns[UNTRAINED].at[0] = 1; /* It adds nothing. */
    assert_true(alone > 0 && loss_of(&t, &batch, (Loss){LOSS_LIKELIHOOD, 1}, true) == alone);
    add_sample(&batch, 1, 2, MAX_LENGTH);
    assert_loss_refused(&t, &batch, (Loss){LOSS_LIKELIHOOD, 1}, "longer");
    batch_free(&batch);
    trainer_end(&t);
}

static void a_model_learns_nothing_from_itself(void **state UNUSED)
{
    Error err;
    for (int top_k = 0; top_k <= VOCABULARY; top_k += VOCABULARY) {
        Trainer teacher = small(USE_AS_LANGUAGE_MODEL, (Lessons){TEACHES, top_k});
        Trainer student = small(USE_AS_LANGUAGE_MODEL, (Lessons){IS_TAUGHT, top_k});
        Batch batch = random_pairs(3, 3, MAX_LENGTH);
        Loss loss = {LOSS_DISTILL, (double)batch_reply_tokens(&batch), 0.5,
                     .teaching = {VOCABULARY, top_k}, .soft_weight = 1};
        assert_ok(runner_teach(teacher.runner, &batch, loss.teaching, loss.temperature, &err));
        assert_near(loss_of(&student, &batch, loss, true), 0, 1e-6);
        assert_near(take_step(student.optimizer, 0), 0, 1e-6);
        batch_free(&batch);
        trainer_end(&teacher);
        trainer_end(&student);
    }
}

/* With a new head of zeros the returns' squared error has the gradient -RETURN too. */
static void a_critic_takes_the_callers_gradients(void **state UNUSED)
{
    Batch batch = random_pairs(5, 2, MAX_LENGTH);
    uint64_t sums[2];
    for (int i = 0; i < 2; i++) {
        Trainer t = small(USE_AS_CRITIC, (Lessons){NO_LESSONS});
        loss_of(&t, &batch, (Loss){i ? LOSS_WEIGHTED : LOSS_VALUE, 8}, true);
        assert_true(take_step(t.optimizer, 0.1) > 0);
        sums[i] = checksum_of(t.device, t.model->weights);
        trainer_end(&t);
    }
    assert_int_equal(sums[0], sums[1]);
    batch_free(&batch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(label_gradients_are_finite_differences),
        cmocka_unit_test(targets_that_do_not_fit_the_head_are_refused),
        SCRATCH_TEST(a_decoder_refuses_what_it_cannot_compute),
        SCRATCH_TEST(a_model_learns_nothing_from_itself),
        SCRATCH_TEST(a_critic_takes_the_callers_gradients),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
