#include "actors/algorithms/advantages.h"
#include "actors/algorithms/minibatches.h"
#include "tests/unit.h"

static Sample *add_reply(Batch *batch, int length)
{
    Sample *sample = batch_add(batch);
    for (int t = 0; t < length; t++)
        tokens_push(&sample->reply, t);
    for (Column column = 0; column < N_COLUMNS; column++)
        sample_column(sample, column);
    return sample;
}

static void the_score_lands_on_the_last_token(void **state UNUSED)
{
    Batch batch = {0};
    Sample *sample = add_reply(&batch, 3);
    set_token_rewards(sample, 1, (KlPenalty){0.05});
    estimate_advantages(sample, 1, 0.95);
    for (int t = 0; t < 3; t++)
        assert_near(sample->columns[ADVANTAGE].at[t], ((double[]){0.9025, 0.95, 1})[t], 1e-7);
    batch_free(&batch);
}

static void equal_advantages_whiten_to_zero(void **state UNUSED)
{
    const int lengths[] = {8, 3, 1};
    const float values[] = {0.35F, 0.1F, 123.4F};
    for (int i = 0; i < 3; i++) {
        Batch batch = {0};
        float *advantages = add_reply(&batch, lengths[i])->columns[ADVANTAGE].at;
        for (int t = 0; t < lengths[i]; t++)
            advantages[t] = values[i];
        whiten_advantages(&batch);
        for (int t = 0; t < lengths[i]; t++)
            assert_near(advantages[t], 0, 1e-6);
        batch_free(&batch);
    }
}

static void the_kl_coefficient_moves_by_a_bounded_step(void **state UNUSED)
{
    assert_near(adapted_kl_coef(0.2, 60, 6, 0.01), 0.2004, 1e-12);
    assert_near(adapted_kl_coef(0.2, 5.4, 6, 0.01), 0.1998, 1e-12);
    assert_true(adapted_kl_coef(0.2, 0, 6, 100) > 0);
}

static void each_pass_takes_every_sample_once(void **state UNUSED)
{
    Batch batch = {0};
    for (int i = 0; i < 10; i++)
        add_reply(&batch, 1);
    Minibatches minibatches = {&batch, .passes = 2, .size = 4, .key = 1};
    int members[6] = {0}, n = 0;
    for (; minibatches_next(&minibatches) && n < 6; n++) {
        assert_int_equal(minibatches.current.n, n % 3 == 2 ? 2 : 4);
        for (int i = 0; i < minibatches.current.n; i++)
            members[n] |= 1 << minibatches.current.samples[i].id;
    }
    assert_int_equal(n, 6);
    assert_int_equal(members[0] | members[1] | members[2], 1023);
    assert_int_equal(members[3] | members[4] | members[5], 1023);
    assert_int_not_equal(members[0], members[3]);
    minibatches_end(&minibatches);
    batch_free(&batch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_score_lands_on_the_last_token),
        cmocka_unit_test(equal_advantages_whiten_to_zero),
        cmocka_unit_test(the_kl_coefficient_moves_by_a_bounded_step),
        cmocka_unit_test(each_pass_takes_every_sample_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
