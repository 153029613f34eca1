#include "actors/placement/fit.h"

#include <stdlib.h>

#include "actors/config/gpu_range.h"
#include "actors/placement/cards.h"
#include "actors/placement/estimate.h"
#include "actors/placement/measure.h"
#include "actors/placement/sizes.h"
#include "actors/placement/totals.h"

/* What a card gave up in order to fit, from the least harm to speed to the most. */
typedef enum { AT_EASE, SQUEEZED, OFFLOADED, STARVED, TOO_SMALL } Strain;

static bool fits(const Plan *plan, int card)
{
    return plan_gpu_peak(plan, card) <= machine_gpu_budget(plan->machine, card);
}

/* Halves the micro-batch of whoever is in the way and works in the most memory, again and again. */
static bool halve_until_it_fits(Search *s, Plan *plan, int card, bool stays_efficient)
{
    while (!fits(plan, card)) {
        Role chosen = N_ROLES;
        size_t most = 0, resident = plan_gpu_resident(plan, card);
        for (Role role = 0; role < N_ROLES; role++) {
            int seat = largest_seat_on(plan, role, card);
            if (seat < 0)
                continue;
            size_t working = seat_memory(plan, role, seat).working;
            bool in_the_way =
                !plan_sleeps(plan, role) ||
                resident + largest_room_on(plan, role, card) > plan_budget(plan, card);
            int least = stays_efficient ? efficient_micro_batch(plan, role) : 1;
            if (in_the_way && role_placement(plan->asked, role)->micro_batch_tokens == AUTO &&
                plan_placement(plan, role)->micro_batch_tokens >
                    MAX(least, least_micro_batch(plan, role)) &&
                working > most) {
                chosen = role;
                most = working;
            }
        }
        if (chosen == N_ROLES)
            return false;
        int *tokens = &plan_placement(plan, chosen)->micro_batch_tokens;
        *tokens = MAX(*tokens / 2, least_micro_batch(plan, chosen));
        measure_role(s, plan, chosen);
    }
    return true;
}

static bool sizes_cache(const Plan *plan, int card)
{
    return seats_on(plan, GENERATOR, card) && plan->asked->generator.cache_tokens == AUTO;
}

static int sequence_tokens(const Plan *plan)
{
    return ROUND_UP(plan->actors[GENERATOR].max_length, PAGE_TOKENS);
}

/* All replicas have one size of cache, so a card keeps within what an earlier card allowed. */
static int cached_sequences(const Plan *plan)
{
    int tokens = plan->config.generator.cache_tokens;
    return tokens == AUTO ? plan->config.generator.max_sequences
                          : CEIL_DIV(tokens, sequence_tokens(plan));
}

static void set_cache(Search *s, Plan *plan, int sequences)
{
    int64_t tokens = (int64_t)sequence_tokens(plan) * sequences;
    plan->config.generator.cache_tokens = (int)MIN(tokens, MAX_CACHE_TOKENS);
    measure_role(s, plan, GENERATOR);
}

/* From `fitting` sequences, which fit, to as many as do, up to `most`. */
static void grow_cache(Search *s, Plan *plan, int card, int fitting, int most)
{
    for (int too_many = most + 1; too_many - fitting > 1;) {
        int middle = (fitting + too_many) / 2;
        set_cache(s, plan, middle);
        *(fits(plan, card) ? &fitting : &too_many) = middle;
    }
    set_cache(s, plan, fitting);
}

/* Shrinks micro-batches and the cache, which keeps at least `sequences`. */
static Strain shrink(Search *s, Plan *plan, int card, int sequences)
{
    bool own_cache = sizes_cache(plan, card);
    int most = own_cache ? cached_sequences(plan) : 0;
    if (own_cache)
        set_cache(s, plan, most);
    if (own_cache && !fits(plan, card))
        set_cache(s, plan, most = MIN(most, sequences_a_replica(plan)));
    int least = MIN(sequences, most);
    if (halve_until_it_fits(s, plan, card, true))
        return AT_EASE;
    if (own_cache)
        set_cache(s, plan, least);
    if (!halve_until_it_fits(s, plan, card, false))
        return TOO_SMALL;
    if (own_cache)
        grow_cache(s, plan, card, least, most);
    return SQUEEZED;
}

/* Lets one more role sleep: the one with the least to move. */
static bool add_sleeper(Plan *plan, int card)
{
    Role chosen = N_ROLES;
    size_t least = SIZE_MAX;
    int neighbours = 0;
    for (Role role = 0; role < N_ROLES; role++) {
        int seat = largest_seat_on(plan, role, card);
        if (seat < 0)
            continue;
        neighbours += seats_on(plan, role, card);
        size_t moved = seat_memory(plan, role, seat).state;
        if (plan_placement(plan, role)->offload == OFFLOAD_AUTO && moved < least) {
            chosen = role;
            least = moved;
        }
    }
    if (chosen == N_ROLES || neighbours < 2)
        return false;
    plan_placement(plan, chosen)->offload = OFFLOAD_IDLE;
    return true;
}

/* Offload comes before a cache so small that decoding would take many times as long. */
static Strain fit_card(Search *s, Plan *plan, int card)
{
    const Plan untouched = *plan;
    for (int starving = 0; starving <= sizes_cache(plan, card); starving++) {
        int sequences = starving ? 1 : CEIL_DIV(sequences_a_replica(plan), 4);
        Plan start = untouched;
        Strain least = starving ? STARVED : AT_EASE;
        do {
            *plan = start;
            Strain strain = shrink(s, plan, card, sequences);
            if (strain != TOO_SMALL)
                return MAX(strain, least);
            least = MAX(least, OFFLOADED);
        } while (add_sleeper(&start, card));
    }
    return TOO_SMALL;
}

typedef struct {
    Strain strain;  /* The worst card's. */
    size_t missing; /* Over all cards. */
} Outcome;

static Outcome try_arrangement(Search *s, Plan *plan, Arrangement arrangement, bool spill)
{
    Outcome outcome = {AT_EASE};
    assign_cards(plan, arrangement, spill);
    measure_all(s, plan);
    for (int i = 0; i < machine_cards(plan->machine); i++) {
        int card = machine_card(plan->machine, i);
        Strain strain = fit_card(s, plan, card);
        outcome.strain = MAX(outcome.strain, strain);
        if (strain == TOO_SMALL)
            outcome.missing += plan_gpu_peak(plan, card) - plan_budget(plan, card);
    }
    /* Training while the generator samples gains more than smaller sizes lose. */
    if (plan->config.rl.max_staleness && !roles_meet(plan, GENERATOR, POLICY) &&
        outcome.strain == SQUEEZED)
        outcome.strain = AT_EASE;
    return outcome;
}

/* Of equally good arrangements the first is taken. */
static Strain choose_arrangement(Search *s, Plan *plan)
{
    static const Arrangement in_step[] = {OTHERS_AWAY, GENERATOR_AWAY, OTHERS_ANYWHERE,
                                          N_ARRANGEMENTS},
                             ahead[] = {GENERATOR_ALONE, GENERATOR_AWAY, OTHERS_AWAY,
                                        OTHERS_ANYWHERE, N_ARRANGEMENTS};
    const Plan start = *plan;
    Outcome best = {TOO_SMALL, SIZE_MAX};
    const Arrangement *arrangement = plan->config.rl.max_staleness ? ahead : in_step;
    for (; *arrangement != N_ARRANGEMENTS; arrangement++) {
        for (int spill = 1; spill >= 0 && best.strain != AT_EASE && s->status == OK; spill--) {
            Plan trial = start;
            Outcome outcome = try_arrangement(s, &trial, *arrangement, spill);
            if (outcome.strain < best.strain || outcome.missing < best.missing) {
                best = outcome;
                *plan = trial;
            }
        }
    }
    return best.strain;
}

static bool is_squeezed(const Plan *plan, const Plan *start)
{
    for (Role role = 0; role < N_ROLES; role++)
        if (role_placement(&plan->config, role)->micro_batch_tokens <
            role_placement(&start->config, role)->micro_batch_tokens)
            return true;
    return false;
}

/* Ranks that talk for every micro-batch may lose more to small ones than offload would cost. */
static void consider_offloading_all(Search *s, Plan *plan, const Plan *start)
{
    Plan trial = *start;
    bool is_sharded = false;
    for (Role role = 0; role < N_ROLES; role++) {
        Placement *p = plan_placement(&trial, role);
        bool has_neighbours = false;
        for (Role other = 0; other < N_ROLES; other++)
            has_neighbours |= other != role && roles_meet(plan, role, other);
        if (plan_card(plan, role) != HOST && has_neighbours && p->offload == OFFLOAD_AUTO)
            p->offload = OFFLOAD_IDLE;
        is_sharded |= plan_ranks(plan, role) > 1;
    }
    if (is_sharded && choose_arrangement(s, &trial) != TOO_SMALL && plan_fits_hosts(&trial) &&
        plan_estimate(&trial).seconds < plan_estimate(plan).seconds)
        *plan = trial;
}

/* A role that others start gets the sizes of one replica alone on cards like our first. */
static void size_for_guests(Search *s, Plan *plan, Role role)
{
    int gpu = plan_card(plan, role);
    if (plan->machine->unseen)
        gpu = machine_first_gpu(plan->machine);
    if (gpu < 0)
        return;
    Machine theirs;
    machine_imagine(&theirs, MAX_GPUS, machine_gpu(plan->machine, gpu)->bytes);
    theirs.nodes = CEIL_DIV(plan_ranks(plan, role), MAX_GPUS);
    Plan alone = *plan;
    alone.machine = &theirs;
    for (Role other = 0; other < N_ROLES; other++)
        alone.actors[other].runs = other == role;
    Placement *p = plan_placement(&alone, role);
    p->replicas = 1;
    p->devices = (GpuRange){0};
    for (int rank = 0; rank < plan_ranks(plan, role); rank++)
        gpu_range_append(&p->devices, machine_card(&theirs, rank));
    measure_all(s, &alone);
    for (int rank = 0; rank < plan_ranks(plan, role); rank++)
        fit_card(s, &alone, seat_card(&alone, role, rank));
    plan_placement(plan, role)->micro_batch_tokens =
        plan_placement(&alone, role)->micro_batch_tokens;
    if (role == GENERATOR)
        plan->config.generator.cache_tokens = alone.config.generator.cache_tokens;
    measure_role(s, plan, role);
}

Status fit_plan(Plan *plan, Error *err)
{
    Search search = {.err = err};
    measure_all(&search, plan);
    const Plan start = *plan;
    if (choose_arrangement(&search, plan) != TOO_SMALL && is_squeezed(plan, &start))
        consider_offloading_all(&search, plan, &start);
    for (Role role = 0; role < N_ROLES; role++) {
        if (plan_placement(plan, role)->offload == OFFLOAD_AUTO)
            plan_placement(plan, role)->offload = OFFLOAD_NONE;
        bool on_gpu =
            plan->actors[role].has_model && plan_placement(plan, role)->device == DEVICE_CUDA;
        if (on_gpu && (!plan_replicas(plan, role) || plan->machine->unseen))
            size_for_guests(&search, plan, role);
        if (plan->actors[role].has_model && role_has_replicas(role))
            measure_for_growth(&search, plan, role);
    }
    free(search.known);
    return search.status;
}
