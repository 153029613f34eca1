#include "actors/steps/schedule.h"
#include "tests/unit.h"

static void each_epoch_holds_every_row_once(void **state UNUSED)
{
    for (int n = 10; n <= 12; n += 2) {
        Config config = {.epochs = 3, .batch_size = 4, .data.shuffle = true};
        DataOrder order = data_order_create(&config, &(Dataset){.n = n});
        int stream[40] = {0}, total = 0;
        assert_int_equal(data_order_steps(&order), n == 10 ? 8 : 9);
        for (int step = 1; step <= data_order_steps(&order); step++)
            total += data_order_rows(&order, step, stream + total);
        assert_int_equal(total, 3 * n);
        for (int epoch = 0; epoch < 3; epoch++) {
            int seen = 0;
            for (int i = 0; i < n; i++)
                seen |= 1 << stream[epoch * n + i];
            assert_int_equal(seen, (1 << n) - 1);
        }
        assert_memory_not_equal(stream, stream + n, (size_t)n * sizeof(int));

        /* A step's rows do not depend on the steps asked for before it. */
        for (int step = 7; step >= 1; step -= 3) {
            int rows[4];
            data_order_rows(&order, step, rows);
            assert_memory_equal(rows, stream + 4 * (step - 1), sizeof rows);
        }
        data_order_destroy(&order);
    }
}

static int64_t steps_of(int steps, double epochs, int n_rows)
{
    DataOrder order = data_order_create(
        &(Config){.steps = steps, .epochs = epochs, .batch_size = 1}, &(Dataset){.n = n_rows});
    int64_t n = data_order_steps(&order);
    data_order_destroy(&order);
    return n;
}

static void the_first_limit_reached_ends_the_run(void **state UNUSED)
{
    assert_int_equal(steps_of(0, 0, 100), 100);
    assert_int_equal(steps_of(500, 0, 100), 500);
    assert_int_equal(steps_of(500, 2, 100), 200);
    assert_int_equal(steps_of(5, 2, 100), 5);
    assert_int_equal(steps_of(0, 0.07, 100), 7);
}

static void rates_warm_up_and_decay(void **state UNUSED)
{
    TrainerConfig c = {.lr = 2, .schedule = {SCHEDULE_LINEAR, .warmup = 0.2, .min_ratio = 0.5}};
    assert_near(c.lr * lr_scale(&c, 1, 10), 1, 1e-12);
    assert_near(c.lr * lr_scale(&c, 3, 10), 2, 1e-12);
    assert_near(c.lr * lr_scale(&c, 10, 10), 1.125, 1e-12);
    c.schedule.name = SCHEDULE_COSINE;
    assert_near(c.lr * lr_scale(&c, 7, 10), 1.5, 1e-12);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_epoch_holds_every_row_once),
        cmocka_unit_test(the_first_limit_reached_ends_the_run),
        cmocka_unit_test(rates_warm_up_and_decay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
