#include "actors/placement/measure.h"

#include <stdlib.h>

#include "actors/placement/footprint.h"
#include "actors/placement/seat.h"

struct Measurement {
    Role role;
    int micro_batch_tokens, cache_tokens;
    SeatKind kind;
    Footprint memory;
};

static void measure_kind(Search *s, Plan *plan, Role role, SeatKind kind)
{
    Footprint *memory = &plan->actors[role].kinds[seat_kind_index(plan, role, kind)];
    Measurement wanted = {role, plan_placement(plan, role)->micro_batch_tokens,
                          role == GENERATOR ? plan->config.generator.cache_tokens : 0, kind};
    for (size_t i = 0; i < s->n_known; i++) {
        const Measurement *m = &s->known[i];
        if (m->role == role && m->micro_batch_tokens == wanted.micro_batch_tokens &&
            m->cache_tokens == wanted.cache_tokens && m->kind.apart == kind.apart &&
            m->kind.base_use == kind.base_use && m->kind.rank == kind.rank) {
            *memory = m->memory;
            return;
        }
    }
    if (s->status == OK)
        s->status = footprint_measure(plan, role, kind, memory, s->err);
    wanted.memory = *memory;
    RESERVE(s->known, s->capacity, s->n_known + 1);
    s->known[s->n_known++] = wanted;
}

/* Beyond these, seats are of kinds that came before. */
static int distinct_seats(const Plan *plan, Role role)
{
    int ranks = plan_ranks(plan, role);
    return ranks > 1
               ? ranks
               : 1 + MAX(plan_nodes(plan), role_placement(&plan->config, role)->devices.count);
}

void measure_role(Search *s, Plan *plan, Role role)
{
    int seats =
        MIN(MAX(plan_ranks(plan, role), plan_seats(plan, role)), distinct_seats(plan, role));
    for (int seat = 0, last = -1; seat < seats; seat++) {
        SeatKind kind = seat_kind(plan, role, seat);
        if (seat_kind_index(plan, role, kind) != last)
            measure_kind(s, plan, role, kind);
        last = seat_kind_index(plan, role, kind);
    }
}

void measure_all(Search *s, Plan *plan)
{
    plan_choose_lenders(plan);
    for (Role role = 0; role < N_ROLES; role++)
        if (plan->actors[role].has_model)
            measure_role(s, plan, role);
    for (Role role = 0; role < N_ROLES; role++)
        plan->actors[role].memory = seat_memory(plan, role, 0);
}

void measure_for_growth(Search *s, Plan *plan, Role role)
{
    for (int seat = 0; seat < distinct_seats(plan, role); seat++) {
        SeatKind kind = seat_kind(plan, role, seat);
        measure_kind(s, plan, role, kind);
        measure_kind(s, plan, role, (SeatKind){BASE_OWN, kind.apart, kind.rank});
    }
}

Status measure_again(Plan *plan, Error *err)
{
    Search search = {.err = err};
    measure_all(&search, plan);
    free(search.known);
    return search.status;
}
