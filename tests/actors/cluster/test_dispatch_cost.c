/* How dispatch's work grows with the actors and the queue, without a clock: this program has its
 * own build of dispatch, in which the compiler reports each basic block that runs. */
#include "bench/dispatch_load.h"
#include "tests/unit.h"

static uint64_t blocks_run;

// NOLINTBEGIN(*-reserved-*identifier): the compiler chose the name.
void __sanitizer_cov_trace_pc(void);
void __sanitizer_cov_trace_pc(void)
{
    blocks_run++;
}
// NOLINTEND(*-reserved-*identifier)

static double count_blocks(void)
{
    return (double)blocks_run;
}

static void ten_times_the_actors_and_queue_cost_little_more(void **state UNUSED)
{
    for (int layout = 0; layout < N_LAYOUTS; layout++) {
        Costs costs[N_SIZES];
        for (int size = 0; size < N_SIZES; size++)
            costs[size] = measure_dispatch((Layout)layout, ACTOR_COUNTS[size], 5000, count_blocks);
        print_costs((Layout)layout, "basic blocks", costs);
        const Costs *hundred = &costs[N_SIZES - 2], *thousand = &costs[N_SIZES - 1];
        for (int kind = 0; kind < N_COSTS; kind++) {
            assert_true(hundred->mean[kind] > 0);
            assert_true(thousand->mean[kind] <= 1.5 * hundred->mean[kind]);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ten_times_the_actors_and_queue_cost_little_more)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
