#include <stdlib.h>

#include "base/memory.h"
#include "engines/parallel/timetable.h"
#include "tests/unit.h"

enum { MOST_STAGES = 32, MOST_MICRO_BATCHES = 40 };

typedef struct {
    int tick[MOST_STAGES][MOST_MICRO_BATCHES][2]; /* From 1; forward, then backward. */
    int in_flight[MOST_STAGES];
} Seen;

static void check_turn(Parallel p, Seen *seen, Turn turn, int tick)
{
    int(*own)[2] = seen->tick[turn.stage], m = turn.micro_batch, last = stage_count(p) - 1;
    int source = turn.stage + (turn.backward ? 1 : -1);
    assert_int_equal(own[m][turn.backward], 0);
    assert_true(m == 0 || own[m - 1][turn.backward]);
    if (source >= 0 && source <= last)
        assert_in_range(seen->tick[source][m][turn.backward], 1, tick - 1);
    if (turn.backward)
        assert_in_range(own[m][0], turn.stage == last ? tick - 1 : 1, tick - 1);
    own[m][turn.backward] = tick;
    seen->in_flight[turn.stage] += turn.backward ? -1 : 1;
    assert_in_range(seen->in_flight[turn.stage], 0, timetable_in_flight(p, turn.stage));
}

static void check(Parallel p, int micro_batches)
{
    Timetable table = timetable_make(p, micro_batches);
    Seen *seen = NEW(Seen, 1);
    int turns = 0;
    for (int i = 0; i < table.ticks * p.pipeline; i++) {
        if (table.turns[i].stage < 0)
            continue;
        assert_int_equal(table.turns[i].stage % p.pipeline, i % p.pipeline);
        check_turn(p, seen, table.turns[i], 1 + i / p.pipeline);
        turns++;
    }
    assert_int_equal(turns, 2 * micro_batches * stage_count(p));
    /* Narayanan et al. 2021: a rank idles for pipeline - 1 turns each way, however short they are.
     */
    if (micro_batches % p.pipeline == 0 || p.virtual_stages == 1)
        assert_int_equal(table.ticks, turns / p.pipeline + 2 * (p.pipeline - 1));
    free(seen);
    free(table.turns);
}

static void every_turn_follows_its_input_and_the_bubble_is_the_least(void **state UNUSED)
{
    for (int ranks = 1; ranks <= 7; ranks++)
        for (int stages = 1; stages <= (ranks > 1 ? 4 : 1); stages++)
            for (int n = 1; n <= 5 * ranks; n++)
                check((Parallel){1, 1, ranks, 1, stages}, n);
}

static void a_stage_holds_no_more_micro_batches_than_stages_follow(void **state UNUSED)
{
    for (int stage = 0; stage < 6; stage++)
        assert_int_equal(timetable_in_flight((Parallel){1, 1, 6, 1, 1}, stage), 6 - stage);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_turn_follows_its_input_and_the_bubble_is_the_least),
        cmocka_unit_test(a_stage_holds_no_more_micro_batches_than_stages_follow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
