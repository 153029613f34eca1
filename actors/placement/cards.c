#include "actors/placement/cards.h"

#include <stdlib.h>

#include "actors/config/gpu_range.h"

static const Role ORDER[] = {POLICY, GENERATOR, CRITIC, REFERENCE, REWARD};

/* How well a card suits the role's next ranks, from worst to best. */
typedef enum {
    CLOSED,  /* Unusable, or in the role's list already. */
    UNLIKE,  /* Of another model than the role's first, and models round differently. */
    AVOIDED, /* The arrangement keeps the role off it. */
    OPEN,
    WANTED, /* It has the partner that the role is to sit beside. */
} Standing;

typedef struct {
    Plan *plan;
    const Plan *before; /* Footprints are known only for the actors as they were without cards. */
    Arrangement arrangement;
    bool spill;
    /* By card, for the role whose turn it is. */
    Standing *standing;
    double *load;
} Choice;

static double state_of(const Choice *c, Role role, int rank)
{
    return (double)(seat_bytes(c->before, role, rank) - seat_memory(c->before, role, rank).working);
}

/* How full each card would be with the role's state on it. */
static void weigh_cards(const Choice *c, Role role)
{
    const Machine *machine = c->plan->machine;
    for (int i = 0; i < machine_cards(machine); i++)
        c->load[machine_card(machine, i)] = state_of(c, role, 0);
    for (Role other = 0; other < N_ROLES; other++)
        for (int seat = 0; seat < plan_seats(c->plan, other) && plan_card(c->plan, other) != HOST;
             seat++)
            c->load[seat_card(c->plan, other, seat)] +=
                state_of(c, other, seat % plan_ranks(c->plan, other));
    for (int i = 0; i < machine_cards(machine); i++) {
        int card = machine_card(machine, i);
        c->load[card] /= (double)machine_gpu(machine, card)->bytes;
    }
}

static bool keeps_pair_apart(const Choice *c)
{
    return c->arrangement == GENERATOR_ALONE || c->arrangement == GENERATOR_AWAY;
}

/* The role whose cards this one keeps off, or N_ROLES. */
static Role avoided_by(const Choice *c, Role role)
{
    if (role == POLICY || role == GENERATOR)
        return !keeps_pair_apart(c) ? N_ROLES : role == POLICY ? GENERATOR : POLICY;
    return c->arrangement == GENERATOR_ALONE   ? GENERATOR
           : c->arrangement == OTHERS_ANYWHERE ? N_ROLES
                                               : POLICY;
}

static void mark_seats(const Choice *c, Role role, int seats, Standing standing)
{
    for (int seat = 0; seat < seats && plan_card(c->plan, role) != HOST; seat++)
        c->standing[seat_card(c->plan, role, seat)] = standing;
}

static void rate_cards(const Choice *c, Role role)
{
    const Plan *plan = c->plan;
    const Machine *machine = plan->machine;
    int listed = role_placement(&plan->config, role)->devices.count, first = plan_card(plan, role);
    Role avoided = avoided_by(c, role), partner = role == POLICY ? GENERATOR : POLICY;
    for (int i = 0; i < machine_cards(machine); i++)
        c->standing[machine_card(machine, i)] = OPEN;
    if (avoided != N_ROLES)
        mark_seats(c, avoided, plan_seats(plan, avoided), AVOIDED);
    else if ((role == POLICY || role == GENERATOR) && listed < plan_ranks(plan, role))
        mark_seats(c, partner, plan_ranks(plan, partner), WANTED);
    for (int gpu = 0; gpu < machine->list.count; gpu++) {
        bool usable = machine_can_use(machine, gpu);
        bool alike = first == HOST ||
                     string_is(machine_gpu(machine, gpu)->name, machine_gpu(machine, first)->name);
        for (int node = 0; node < machine->nodes && !(usable && alike); node++)
            c->standing[card_at(node, gpu)] = usable ? UNLIKE : CLOSED;
    }
    mark_seats(c, role, listed, CLOSED);
}

/* What to look for: `width` neighbours within one node. */
typedef struct {
    int width;
    Standing least;
    bool from_the_last;
} Wish;

/* The first card of the best, and then emptiest, run; HOST if there is none. */
static int best_run(const Choice *c, Wish wish)
{
    const Machine *machine = c->plan->machine;
    int best = HOST;
    Standing best_standing = wish.least;
    double least_load = 0;
    for (int i = 0; i < machine_cards(machine); i++) {
        int first = machine_card(machine, i);
        if (card_gpu(first) % wish.width || card_gpu(first) + wish.width > machine->list.count)
            continue;
        Standing standing = WANTED;
        double load = 0;
        for (int card = first; card < first + wish.width; card++) {
            standing = MIN(standing, c->standing[card]);
            load = MAX(load, c->load[card]);
        }
        bool emptier =
            best == HOST || load < least_load || (load == least_load && wish.from_the_last);
        if (standing > best_standing || (standing == best_standing && emptier)) {
            best = first;
            best_standing = standing;
            least_load = load;
        }
    }
    return best;
}

static int by_number(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

/* Lists one more replica's cards in order, so that the ranks that talk most share a node. False if
 * there are too few. */
static bool add_replica(const Choice *c, Role role, Wish wish)
{
    GpuRange *gpus = &plan_placement(c->plan, role)->devices;
    const GpuRange earlier = *gpus;
    int ranks = plan_ranks(c->plan, role), cards[MAX_RANKS], n = 0;
    while (n < ranks) {
        rate_cards(c, role);
        int first = best_run(c, wish);
        if (first == HOST)
            break;
        for (int i = 0; i < wish.width; i++, n++)
            gpu_range_append(gpus, cards[n] = first + i);
    }
    qsort(cards, (size_t)n, sizeof *cards, by_number);
    *gpus = earlier;
    bool is_last_resort = !earlier.count && wish.width == 1;
    for (int i = 0; i < n && (n == ranks || is_last_resort); i++)
        gpu_range_append(gpus, cards[i]);
    return n == ranks;
}

/* Keeps as much of it within nodes as it can. Only the first replica may part a tensor group. */
static bool add_compact_replica(const Choice *c, Role role, Wish wish)
{
    int ranks = plan_ranks(c->plan, role), tensor = plan_layout(c->plan, role).tensor;
    int gpus = c->plan->machine->list.count;
    for (wish.width = MIN(ranks, gpus); wish.width >= tensor; wish.width--)
        if (ranks % wish.width == 0 && wish.width % tensor == 0 && add_replica(c, role, wish))
            return true;
    wish.width = 1;
    return (plan_card(c->plan, role) == HOST || tensor > gpus) && add_replica(c, role, wish);
}

/* Lengthens the role's list to `count` cards, if there are that many. */
static void add_cards(const Choice *c, Role role, int count, bool from_the_last)
{
    const GpuRange *gpus = &plan_placement(c->plan, role)->devices;
    int ranks = plan_ranks(c->plan, role);
    /* Beside the policy, a generator that runs ahead would hold training up. */
    bool spill = c->spill && !(role == GENERATOR && c->plan->config.rl.max_staleness);
    weigh_cards(c, role);
    bool found = gpus->count || add_compact_replica(c, role, (Wish){.least = UNLIKE});
    while (found && gpus->count + ranks <= MIN(count, MAX_LISTED_GPUS))
        found =
            add_compact_replica(c, role, (Wish){.least = spill ? AVOIDED : OPEN, from_the_last});
}

void assign_cards(Plan *plan, Arrangement arrangement, bool spill)
{
    if (!machine_cards(plan->machine))
        return;
    const Plan before = *plan;
    int n_cards = card_at(plan_nodes(plan), 0);
    const Choice choice = {
        plan, &before, arrangement, spill, NEW(Standing, n_cards), NEW(double, n_cards)};
    bool chooses[N_ROLES];
    for (size_t i = 0; i < LENGTH(ORDER); i++) {
        Role role = ORDER[i];
        const Placement *p = plan_placement(plan, role);
        chooses[role] =
            plan->actors[role].has_model && p->device == DEVICE_CUDA && !p->devices.count;
        if (chooses[role])
            add_cards(&choice, role, plan_seats(plan, role), false);
    }
    /* Generators grow into the spare cards from one end, and the others from the other. */
    for (Role role = 0; role < N_ROLES; role++)
        if (chooses[role] && role_has_replicas(role))
            add_cards(&choice, role, plan_seats(plan, role) + MAX_GPUS, role != GENERATOR);
    free(choice.standing);
    free(choice.load);
}
