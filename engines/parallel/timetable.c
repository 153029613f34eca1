#include "engines/parallel/timetable.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"

/* Micro-batches go through a rank's stages in rounds, of as many as there are ranks. */
static Turn nth_turn(Parallel p, int rank, int n, bool backward)
{
    int local = n / p.pipeline % p.virtual_stages;
    return (Turn){(backward ? p.virtual_stages - 1 - local : local) * p.pipeline + rank,
                  n / stage_count(p) * p.pipeline + n % p.pipeline, backward};
}

/* Has 2 x micro_batches x virtual_stages turns. The last round may be short. */
static Turn *order_of(Parallel p, int rank, int micro_batches)
{
    int later_ranks = p.pipeline - 1 - rank;
    int total = ROUND_UP(micro_batches, p.pipeline) * p.virtual_stages;
    int lead =
        p.virtual_stages == 1 ? later_ranks : 2 * later_ranks + (p.virtual_stages - 1) * p.pipeline;
    Turn *order = NEW(Turn, 2 * (size_t)total);
    for (int forwards = 0, backwards = 0, n = 0; backwards < total;) {
        bool backward = forwards == total || forwards - backwards > lead;
        Turn turn = nth_turn(p, rank, backward ? backwards++ : forwards++, backward);
        if (turn.micro_batch < micro_batches)
            order[n++] = turn;
    }
    return order;
}

int timetable_in_flight(Parallel p, int stage)
{
    int enough = 4 * p.pipeline, in_flight = 0, most = 0;
    Turn *order = order_of(p, stage % p.pipeline, enough);
    for (int i = 0; i < 2 * enough * p.virtual_stages; i++) {
        if (order[i].stage == stage)
            in_flight += order[i].backward ? -1 : 1;
        most = MAX(most, in_flight);
    }
    free(order);
    return most;
}

/* How many micro-batches a stage has run, forward and backward. */
typedef int Done[2];

static bool is_ready(Parallel p, Done *done, Turn turn)
{
    int source = turn.stage + (turn.backward ? 1 : -1);
    return source < 0 || source == stage_count(p) || done[source][turn.backward] > turn.micro_batch;
}

Timetable timetable_make(Parallel p, int micro_batches)
{
    int ranks = p.pipeline, each = 2 * micro_batches * p.virtual_stages, *next = NEW(int, ranks);
    Turn **orders = NEW(Turn *, ranks);
    Done *done = NEW(Done, stage_count(p));
    for (int rank = 0; rank < ranks; rank++)
        orders[rank] = order_of(p, rank, micro_batches);
    Timetable table = {0};
    for (size_t capacity = 0; done[0][true] < micro_batches; table.ticks++) {
        assert(table.ticks < each * ranks);
        RESERVE(table.turns, capacity, size_product((size_t)table.ticks + 1, (size_t)ranks));
        Turn *now = table.turns + (size_t)table.ticks * (size_t)ranks;
        for (int rank = 0; rank < ranks; rank++) {
            bool goes = next[rank] < each && is_ready(p, done, orders[rank][next[rank]]);
            now[rank] = goes ? orders[rank][next[rank]++] : (Turn){-1};
        }
        for (int rank = 0; rank < ranks; rank++)
            if (now[rank].stage >= 0)
                done[now[rank].stage][now[rank].backward]++;
    }
    for (int rank = 0; rank < ranks; rank++)
        free(orders[rank]);
    free(orders);
    free(next);
    free(done);
    return table;
}
