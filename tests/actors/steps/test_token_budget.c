#include "actors/steps/schedule.h"
#include "base/random.h"
#include "tests/unit.h"

static int draw(uint64_t *state, int below)
{
    return (int)((*state = random_bits(*state, 0)) % (uint64_t)below);
}

/* Counts row by row, as far as the order's last step. */
static void check_budget(const Config *config, const Dataset *data)
{
    DataOrder order = data_order_create(config, data);
    int64_t tokens = 0, n_steps = data_order_steps(&order);
    for (int64_t step = 1; step <= n_steps; step++) {
        assert_true(tokens < config->tokens);
        int rows[8], n = data_order_rows(&order, step, rows);
        for (int i = 0; i < n; i++)
            tokens += data->row_tokens ? data->row_tokens[rows[i]]
                                       : curriculum_length(&config->pretrain.curriculum,
                                                           data->maker.tokens, step);
        assert_int_equal(data_order_tokens(&order, step), tokens);
        if (step == n_steps / 2) { /* As a resumed run. */
            order.rows_before = data_order_position(&order, step);
            order.steps_before = step;
            order.tokens_before = tokens;
            assert_int_equal(data_order_steps(&order), n_steps);
        }
    }
    assert_true(tokens >= config->tokens || n_steps == config->steps ||
                data_order_position(&order, n_steps) == order.total_rows);
    data_order_destroy(&order);
}

static void a_run_ends_with_the_step_that_reaches_its_budget(void **state UNUSED)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        uint64_t rng = seed;
        Config config = {.seed = (int64_t)seed, .data.shuffle = true};
        config.tokens = 1 + draw(&rng, 3000);
        config.batch_size = 1 + draw(&rng, 8);
        config.steps = seed % 5 ? 0 : 1 + draw(&rng, 30);
        config.epochs = seed % 7 ? 0 : 2.5;
        int sizes[20];
        for (int i = 0; i < 20; i++)
            sizes[i] = 2 + draw(&rng, 30);
        DataPart parts[] = {{.n = 3, .weight = 1 + draw(&rng, 5)},
                            {.first = 3, .n = 10, .weight = 2},
                            {.first = 13, .n = 7, .weight = 0.5}};
        check_budget(&config, &(Dataset){20, .parts = parts, .n_parts = seed % 2 ? 3 : 1,
                                         .row_tokens = sizes});
        config.pretrain.curriculum = (Curriculum){draw(&rng, 9), 1 + draw(&rng, 20), 4};
        check_budget(&config, &(Dataset){20, .maker = {.state = sizes, .tokens = 30}});
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_ends_with_the_step_that_reaches_its_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
