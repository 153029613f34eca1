#include "engines/data/holdout.h"

#include "base/memory.h"
#include "tests/unit.h"

static void any_first_rows_are_divided_in_proportion(void **state UNUSED)
{
    static const struct {
        const char *text;
        double shares[N_SHARES];
    } CASES[] = {{"98,2,0", {.98, .02}},
                 {"0.9, 0.1", {.9, .1}},
                 {"949/50/1", {.949, .05, .001}},
                 {"1,3,6", {.1, .3, .6}},
                 {NULL, {1}}};
    for (uint64_t seed = 0; seed < 4 * LENGTH(CASES); seed++) {
        Error err;
        Holdout holdout;
        int counts[N_SHARES] = {0};
        assert_ok(holdout_parse(&holdout, CASES[seed / 4].text, seed, &err));
        for (int n = 1; n <= 3000; n++) {
            counts[holdout_share(&holdout, n - 1)]++;
            for (int i = 0; i < N_SHARES; i++)
                assert_near(counts[i], n * CASES[seed / 4].shares[i], n % 1000 ? 2 : 1e-9);
        }
    }
}

static void the_seed_chooses_the_rows(void **state UNUSED)
{
    int n_held[10] = {0};
    for (uint64_t seed = 0; seed < 2000; seed++) {
        Error err;
        Holdout holdout;
        assert_ok(holdout_parse(&holdout, "90,10", seed, &err));
        for (int row = 0; row < 10; row++)
            n_held[row] += holdout_share(&holdout, row) == SHARE_EVAL;
    }
    for (int row = 0; row < 10; row++) /* Four standard deviations. */
        assert_in_range(n_held[row], 200 - 54, 200 + 54);
}

static void other_text_is_refused(void **state UNUSED)
{
    static const char *const CASES[] = {"0.1",  "98,2,", "98,0,2", "0,1", "1,1,1,1",
                                        "9,-1", "9 1",   "nan,1",  "test"};
    for (size_t i = 0; i < LENGTH(CASES); i++) {
        Error err;
        assert_refused(holdout_parse(&(Holdout){0}, CASES[i], 0, &err), "\"98,2,0\"");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_first_rows_are_divided_in_proportion),
        cmocka_unit_test(the_seed_chooses_the_rows),
        cmocka_unit_test(other_text_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
