/* Prints the time that dispatch takes for each kind of event, from 1 to 1,000 actors. */
#include <stdlib.h>

#include "base/log.h"
#include "bench/dispatch_load.h"

enum { REQUESTS = 100000, RUNS = 5 };

static double nanoseconds(void)
{
    return clock_seconds() * 1e9;
}

static int compare_doubles(const void *a, const void *b)
{
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

static Costs median_costs(Layout layout, int n_actors)
{
    double means[N_COSTS][RUNS];
    for (int run = 0; run < RUNS; run++) {
        Costs costs = measure_dispatch(layout, n_actors, REQUESTS, nanoseconds);
        for (int kind = 0; kind < N_COSTS; kind++)
            means[kind][run] = costs.mean[kind];
    }
    Costs median;
    for (int kind = 0; kind < N_COSTS; kind++) {
        qsort(means[kind], RUNS, sizeof(double), compare_doubles);
        median.mean[kind] = means[kind][RUNS / 2];
    }
    return median;
}

int main(void)
{
    for (int layout = 0; layout < N_LAYOUTS; layout++) {
        Costs costs[N_SIZES];
        for (int size = 0; size < N_SIZES; size++)
            costs[size] = median_costs((Layout)layout, ACTOR_COUNTS[size]);
        print_costs((Layout)layout, "nanoseconds (the median of 5 runs' means)", costs);
    }
    return 0;
}
