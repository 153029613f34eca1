#include "actors/steps/blend.h"

#include "actors/steps/schedule.h"
#include "base/random.h"
#include "tests/unit.h"

static void streams_get_their_shares_in_order(void **state UNUSED)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        int n = 1 + (int)(seed % 8), parts[8], total = 0;
        double weights[8];
        int64_t counts[8] = {0}, own_place;
        for (int i = 0; i < n; i++) {
            total += parts[i] = 1 + (int)(random_bits(seed, (uint64_t)i) % 20);
            weights[i] = parts[i] / 10.0;
        }
        for (int place = 1; place <= 3 * total; place++) {
            int stream = blend_pick(weights, n, place - 1, &own_place);
            assert_int_equal(own_place, counts[stream]++);
            /* Each halving rounds by half a row at most. */
            for (int i = 0; i < n; i++)
                assert_near(counts[i], (double)place * parts[i] / total, place % total ? 1.5 : 0);
        }
        int stream = blend_pick(weights, n, (int64_t)total << 32, &own_place);
        assert_int_equal(own_place, (int64_t)parts[stream] << 32);
    }
}

static void each_source_has_its_own_epochs(void **state UNUSED)
{
    DataPart parts[] = {{.weight = 1, .first = 0, .n = 9}, {.weight = 3, .first = 9, .n = 6}};
    Config config = {.steps = 18, .batch_size = 4, .data.shuffle = true};
    Dataset data = {.n = 15, .parts = parts, .n_parts = 2};
    DataOrder order = data_order_create(&config, &data), fresh = data_order_create(&config, &data);
    int rows[18][4], again[4], seen[15] = {0};
    for (int step = 0; step < 18; step++) {
        data_order_rows(&order, step + 1, rows[step]);
        int n_first = 0;
        for (int i = 0; i < 4; i++) {
            seen[rows[step][i]]++;
            n_first += rows[step][i] < 9;
        }
        assert_int_equal(n_first, 1);
    }
    for (int row = 0; row < 15; row++)
        assert_int_equal(seen[row], row < 9 ? 2 : 9);
    for (int step = 17; step >= 0; step -= 5) {
        data_order_rows(&fresh, step + 1, again);
        assert_memory_equal(again, rows[step], sizeof again);
    }
    data_order_destroy(&order);
    data_order_destroy(&fresh);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(streams_get_their_shares_in_order),
                                       cmocka_unit_test(each_source_has_its_own_epochs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
