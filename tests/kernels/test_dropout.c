/* Dropout's masks behave as independent draws do. */
#include <math.h>

#include "kernels/dropout.h"
#include "tests/unit.h"

enum { ROWS = 256, COLS = 512, DRAWS = ROWS * COLS };

/* How far one draw lies from another, in each thing that names it. */
typedef struct {
    uint64_t key;
    uint32_t site, head, counter;
} Shift;

/* Keys as regular as can be, which is the hardest case. */
static bool stays(int row, int col, Shift by, float rate)
{
    DropStream stream = drop_stream(2 * (uint64_t)row + by.key, by.site, by.head);
    return drop_keeps(stream, 2 * (uint32_t)col + by.counter, drop_threshold(rate));
}

static void assert_binomial(int count, int draws, double p)
{
    assert_near(count, draws * p, 5 * sqrt(draws * p * (1 - p)));
}

static void every_row_and_column_drops_at_the_rate(void **state UNUSED)
{
    static const float rates[] = {0, 0.1F, 0.5F, 0.9F};
    for (size_t i = 0; i < LENGTH(rates); i++) {
        int in_row[ROWS] = {0}, in_col[COLS] = {0}, in_all = 0;
        for (int at = 0; at < DRAWS; at++) {
            bool kept = stays(at / COLS, at % COLS, (Shift){0}, rates[i]);
            in_row[at / COLS] += kept;
            in_col[at % COLS] += kept;
            in_all += kept;
        }
        assert_binomial(in_all, DRAWS, 1 - rates[i]);
        for (int row = 0; row < ROWS; row++)
            assert_binomial(in_row[row], COLS, 1 - rates[i]);
        for (int col = 0; col < COLS; col++)
            assert_binomial(in_col[col], ROWS, 1 - rates[i]);
    }
}

static void assert_independent(Shift by)
{
    int agreeing = 0;
    for (int at = 0; at < DRAWS; at++)
        agreeing +=
            stays(at / COLS, at % COLS, (Shift){0}, 0.5F) == stays(at / COLS, at % COLS, by, 0.5F);
    assert_binomial(agreeing, DRAWS, 0.5);
}

static void neighbours_are_independent(void **state UNUSED)
{
    for (int bit = 0; bit < 32; bit++) {
        assert_independent((Shift){.key = UINT64_C(1) << 2 * bit});
        assert_independent((Shift){.counter = 1U << bit});
    }
    for (uint32_t step = 1; step <= 4; step++) {
        assert_independent((Shift){.site = step});
        assert_independent((Shift){.head = step});
    }
}

/* Among billions of rows, some start at the same offset. */
static void streams_that_share_an_offset_are_independent(void **state UNUSED)
{
    uint32_t half = drop_threshold(0.5F);
    for (uint64_t key = 0; key < 256; key++) {
        DropStream one = drop_stream(key, 0, 0), other = drop_stream(key + 1, 0, 0);
        other.offset = one.offset;
        int agreeing = 0;
        for (uint32_t i = 0; i < 4096; i++)
            agreeing += drop_keeps(one, i, half) == drop_keeps(other, i, half);
        assert_binomial(agreeing, 4096, 0.5);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_and_column_drops_at_the_rate),
        cmocka_unit_test(neighbours_are_independent),
        cmocka_unit_test(streams_that_share_an_offset_are_independent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
