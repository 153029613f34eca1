#include "actors/placement/fit.h"

#include <stdlib.h>

#include "actors/placement/footprint.h"
#include "actors/roles/weight_sync.h"

/* Micro-batches shrink to this size before the cache shrinks at all. */
enum { EFFICIENT_TOKENS = 2048, MAX_CACHE_TOKENS = 1000000000 };

/* What a card gave up in order to fit, from the least harm to speed to the most. */
typedef enum { AT_EASE, SQUEEZED, OFFLOADED, STARVED, TOO_SMALL } Strain;

typedef enum { OTHERS_AWAY, GENERATOR_AWAY, OTHERS_ANYWHERE, N_LAYOUTS } Layout;

typedef struct {
    Role role;
    int micro_batch_tokens, cache_tokens;
    SyncRoute route;
    BaseUse base_use;
    Footprint memory;
} Measurement;

typedef struct {
    const Config *asked;
    Measurement *known; /* The search asks for the same few many times. */
    size_t n_known, capacity;
    Status status; /* Of the first measurement that failed. */
    Error *err;
} Search;

static void measure(Search *s, Plan *plan, Role role)
{
    Measurement wanted = {role, plan_placement(plan, role)->micro_batch_tokens,
                          role == GENERATOR ? plan->config.generator.cache_tokens : 0,
                          sync_route(&plan->config, plan->purpose), plan_base_use(plan, role)};
    for (size_t i = 0; i < s->n_known; i++) {
        const Measurement *m = &s->known[i];
        if (m->role == role && m->micro_batch_tokens == wanted.micro_batch_tokens &&
            m->cache_tokens == wanted.cache_tokens && m->route == wanted.route &&
            m->base_use == wanted.base_use) {
            plan->actors[role].memory = m->memory;
            return;
        }
    }
    if (s->status == OK)
        s->status = footprint_measure(plan, role, s->err);
    wanted.memory = plan->actors[role].memory;
    RESERVE(s->known, s->capacity, s->n_known + 1);
    s->known[s->n_known++] = wanted;
}

static void measure_all(Search *s, Plan *plan)
{
    for (Role role = 0; role < N_ROLES; role++)
        if (plan->actors[role].has_model)
            measure(s, plan, role);
}

static bool fits(const Plan *plan, int gpu)
{
    return plan_gpu_peak(plan, gpu) <= machine_gpu_budget(plan->machine, gpu);
}

int least_micro_batch(const Plan *plan, Role role)
{
    const ActorPlan *actor = &plan->actors[role];
    return role == GENERATOR ? plan->config.generator.max_sequences
                             : actor->unit_samples * actor->max_length;
}

/* Halves the micro-batch of whoever is in the way and works in the most memory, again and again. */
static bool halve_until_it_fits(Search *s, Plan *plan, int gpu, int least)
{
    while (!fits(plan, gpu)) {
        Role chosen = N_ROLES;
        size_t most = 0, resident = plan_gpu_resident(plan, gpu);
        for (Role role = 0; role < N_ROLES; role++) {
            bool in_the_way =
                !plan_sleeps(plan, role) ||
                resident + plan_actor_room(plan, role) > machine_gpu_budget(plan->machine, gpu);
            if (plan_gpu(plan, role) == gpu && in_the_way &&
                role_placement(s->asked, role)->micro_batch_tokens == AUTO &&
                plan_placement(plan, role)->micro_batch_tokens >
                    MAX(least, least_micro_batch(plan, role)) &&
                plan->actors[role].memory.working > most) {
                chosen = role;
                most = plan->actors[role].memory.working;
            }
        }
        if (chosen == N_ROLES)
            return false;
        int *tokens = &plan_placement(plan, chosen)->micro_batch_tokens;
        *tokens = MAX(*tokens / 2, least_micro_batch(plan, chosen));
        measure(s, plan, chosen);
    }
    return true;
}

static bool sizes_cache(const Search *s, const Plan *plan, int gpu)
{
    return plan_gpu(plan, GENERATOR) == gpu && s->asked->generator.cache_tokens == AUTO;
}

static void set_cache(Search *s, Plan *plan, int sequences)
{
    int64_t each = ROUND_UP(plan->actors[GENERATOR].max_length, PAGE_TOKENS);
    plan->config.generator.cache_tokens = (int)MIN(each * sequences, MAX_CACHE_TOKENS);
    measure(s, plan, GENERATOR);
}

/* From `fitting` sequences, which fit, to as many as do. */
static void grow_cache(Search *s, Plan *plan, int gpu, int fitting)
{
    for (int too_many = plan->config.generator.max_sequences + 1; too_many - fitting > 1;) {
        int middle = (fitting + too_many) / 2;
        set_cache(s, plan, middle);
        *(fits(plan, gpu) ? &fitting : &too_many) = middle;
    }
    set_cache(s, plan, fitting);
}

/* Shrinks micro-batches and the cache, which keeps at least `sequences`. */
static Strain shrink(Search *s, Plan *plan, int gpu, int sequences)
{
    bool own_cache = sizes_cache(s, plan, gpu);
    if (own_cache)
        set_cache(s, plan, plan->config.generator.max_sequences);
    if (halve_until_it_fits(s, plan, gpu, EFFICIENT_TOKENS))
        return AT_EASE;
    if (own_cache)
        set_cache(s, plan, sequences);
    if (!halve_until_it_fits(s, plan, gpu, 1))
        return TOO_SMALL;
    if (own_cache)
        grow_cache(s, plan, gpu, sequences);
    return SQUEEZED;
}

/* Lets one more actor sleep: the one with the least to move. */
static bool add_sleeper(Plan *plan, int gpu)
{
    Role chosen = N_ROLES;
    int neighbours = 0;
    for (Role role = 0; role < N_ROLES; role++) {
        if (plan_gpu(plan, role) != gpu)
            continue;
        neighbours++;
        if (plan_placement(plan, role)->offload == OFFLOAD_AUTO &&
            (chosen == N_ROLES ||
             plan->actors[role].memory.state < plan->actors[chosen].memory.state))
            chosen = role;
    }
    if (chosen == N_ROLES || neighbours < 2)
        return false;
    plan_placement(plan, chosen)->offload = OFFLOAD_IDLE;
    return true;
}

/* Offload comes before a cache so small that decoding would take many times as long. */
static Strain fit_card(Search *s, Plan *plan, int gpu)
{
    const Plan untouched = *plan;
    for (int starving = 0; starving <= sizes_cache(s, plan, gpu); starving++) {
        int sequences = starving ? 1 : CEIL_DIV(plan->config.generator.max_sequences, 4);
        Plan start = untouched;
        Strain least = starving ? STARVED : AT_EASE;
        do {
            *plan = start;
            Strain strain = shrink(s, plan, gpu, sequences);
            if (strain != TOO_SMALL)
                return MAX(strain, least);
            least = MAX(least, OFFLOADED);
        } while (add_sleeper(&start, gpu));
    }
    return TOO_SMALL;
}

/* The card that would be the least full with the role's state on it; `avoided` only if no other. */
static int emptiest_card(const Plan *plan, Role role, int avoided)
{
    int best = -1;
    double least = 0;
    for (int gpu = 0; gpu < plan->machine->list.count; gpu++) {
        if (gpu == avoided || !machine_can_use(plan->machine, gpu))
            continue;
        size_t bytes = 0;
        for (Role other = 0; other < N_ROLES; other++)
            if (other == role || plan_gpu(plan, other) == gpu)
                bytes += plan_actor_bytes(plan, other) - plan->actors[other].memory.working;
        double load = (double)bytes / (double)plan->machine->list.gpus[gpu].bytes;
        if (best < 0 || load < least) {
            best = gpu;
            least = load;
        }
    }
    return best < 0 ? avoided : best;
}

static void assign_cards(Plan *plan, Layout layout)
{
    static const Role order[] = {POLICY, GENERATOR, CRITIC, REFERENCE, REWARD};
    for (size_t i = 0; i < LENGTH(order); i++) {
        Role role = order[i];
        Placement *p = plan_placement(plan, role);
        if (!plan->actors[role].has_model || p->device != DEVICE_CUDA || p->devices.count)
            continue;
        int gpu;
        if (role == POLICY || role == GENERATOR) {
            int partner = plan_gpu(plan, role == POLICY ? GENERATOR : POLICY);
            gpu = partner >= 0 && layout != GENERATOR_AWAY ? partner
                                                           : emptiest_card(plan, role, partner);
        } else {
            gpu =
                emptiest_card(plan, role, layout == OTHERS_ANYWHERE ? -1 : plan_gpu(plan, POLICY));
        }
        p->devices = (GpuRange){gpu, 1};
    }
}

typedef struct {
    Strain strain;  /* The worst card's. */
    size_t missing; /* Over all cards. */
} Outcome;

static Outcome try_layout(Search *s, Plan *plan, Layout layout)
{
    Outcome outcome = {AT_EASE};
    assign_cards(plan, layout);
    measure_all(s, plan);
    for (int gpu = 0; gpu < plan->machine->list.count; gpu++) {
        Strain strain = fit_card(s, plan, gpu);
        outcome.strain = MAX(outcome.strain, strain);
        if (strain == TOO_SMALL)
            outcome.missing += plan_gpu_peak(plan, gpu) - machine_gpu_budget(plan->machine, gpu);
    }
    return outcome;
}

Status fit_plan(Plan *plan, const Config *asked, Error *err)
{
    Search search = {.asked = asked, .err = err};
    measure_all(&search, plan);
    const Plan start = *plan;
    Outcome best = {AT_EASE};
    for (Layout layout = 0; layout < N_LAYOUTS && search.status == OK; layout++) {
        Plan trial = start;
        Outcome outcome = try_layout(&search, &trial, layout);
        if (layout == 0 || outcome.strain < best.strain || outcome.missing < best.missing) {
            best = outcome;
            *plan = trial;
        }
    }
    for (Role role = 0; role < N_ROLES; role++)
        if (plan_placement(plan, role)->offload == OFFLOAD_AUTO)
            plan_placement(plan, role)->offload = OFFLOAD_NONE;
    free(search.known);
    return search.status;
}
