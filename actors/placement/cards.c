#include "actors/placement/cards.h"

#include "actors/config/gpu_range.h"

typedef uint64_t Cards; /* A bit for each GPU. */
_Static_assert(MAX_GPUS <= 64 && (int)MAX_GPUS <= (int)MAX_LISTED_GPUS, "a list holds every GPU");

static const Role ORDER[] = {POLICY, GENERATOR, CRITIC, REFERENCE, REWARD};

static Cards card(int gpu)
{
    return gpu == HOST ? 0 : (Cards)1 << gpu;
}

static Cards cards_of(const Plan *plan, Role role, int replicas)
{
    Cards cards = 0;
    for (int replica = 0; replica < replicas; replica++)
        cards |= card(seat_gpu(plan, role, replica));
    return cards;
}

/* Usable, not in the role's list yet, and of the model of its first, since models round
 * differently. */
static Cards open_cards(const Plan *plan, Role role)
{
    const GpuList *list = &plan->machine->list;
    int first = plan_gpu(plan, role);
    Cards cards = 0;
    for (int gpu = 0; gpu < list->count; gpu++)
        if (machine_can_use(plan->machine, gpu) &&
            (first == HOST || string_is(list->gpus[gpu].name, list->gpus[first].name)))
            cards |= card(gpu);
    return cards & ~cards_of(plan, role, role_placement(&plan->config, role)->devices.count);
}

/* Footprints are known only for the actors as they were before they had cards. */
static size_t state_on(const Plan *plan, const Plan *before, int gpu)
{
    size_t bytes = 0;
    for (Role role = 0; role < N_ROLES; role++)
        bytes += (size_t)seats_on(plan, role, gpu) *
                 (seat_bytes(before, role, 0) - seat_memory(before, role, 0).working);
    return bytes;
}

typedef struct {
    Plan *plan;
    const Plan *before;
    Layout layout;
    bool spill;
} Choice;

/* The card that would be the least full with the role's state on it; HOST if there is none. */
static int emptiest(const Choice *c, Role role, Cards among, bool from_the_last)
{
    size_t own = seat_bytes(c->before, role, 0) - seat_memory(c->before, role, 0).working;
    const GpuList *list = &c->plan->machine->list;
    int best = HOST;
    double least = 0;
    for (int gpu = 0; gpu < list->count; gpu++) {
        if (!(among & card(gpu)))
            continue;
        double load =
            (double)(own + state_on(c->plan, c->before, gpu)) / (double)list->gpus[gpu].bytes;
        if (best == HOST || load < least || (load == least && from_the_last)) {
            best = gpu;
            least = load;
        }
    }
    return best;
}

static Cards kept_off(const Choice *c, Role role)
{
    const Plan *plan = c->plan;
    Cards generators = cards_of(plan, GENERATOR, plan_replicas(plan, GENERATOR));
    Cards policy = card(plan_gpu(plan, POLICY));
    if (role == POLICY || role == GENERATOR) {
        bool apart = c->layout == GENERATOR_ALONE || c->layout == GENERATOR_AWAY;
        return !apart ? 0 : role == POLICY ? generators : policy;
    }
    return c->layout == GENERATOR_ALONE ? generators : c->layout == OTHERS_ANYWHERE ? 0 : policy;
}

static int first_card(const Choice *c, Role role)
{
    Role partner = role == POLICY ? GENERATOR : POLICY;
    Cards open = open_cards(c->plan, role), avoided = kept_off(c, role);
    bool together = c->layout == OTHERS_AWAY || c->layout == OTHERS_ANYWHERE;
    if ((role == POLICY || role == GENERATOR) && together && plan_gpu(c->plan, partner) != HOST)
        return plan_gpu(c->plan, partner);
    return emptiest(c, role, open & ~avoided ? open & ~avoided : open, false);
}

/* Lengthens the role's list to `count` cards, if there are that many. */
static void add_cards(const Choice *c, Role role, int count, bool from_the_last)
{
    GpuRange *gpus = &plan_placement(c->plan, role)->devices;
    /* Beside the policy, a generator that runs ahead would hold training up. */
    bool spill = c->spill && !(role == GENERATOR && c->plan->config.rl.max_staleness);
    while (gpus->count < count) {
        Cards open = open_cards(c->plan, role), preferred = open & ~kept_off(c, role);
        int gpu = !gpus->count
                      ? first_card(c, role)
                      : emptiest(c, role, preferred || !spill ? preferred : open, from_the_last);
        if (gpu == HOST)
            return;
        gpu_range_append(gpus, gpu);
    }
}

void assign_cards(Plan *plan, Layout layout, bool spill)
{
    const Plan before = *plan;
    const Choice choice = {plan, &before, layout, spill};
    bool chooses[N_ROLES];
    for (size_t i = 0; i < LENGTH(ORDER); i++) {
        Role role = ORDER[i];
        const Placement *p = plan_placement(plan, role);
        chooses[role] =
            plan->actors[role].has_model && p->device == DEVICE_CUDA && !p->devices.count;
        if (chooses[role])
            add_cards(&choice, role, MAX(1, plan_replicas(plan, role)), false);
    }
    /* Generators grow into the spare cards from one end, and the others from the other. */
    for (Role role = 0; role < N_ROLES; role++)
        if (chooses[role] && role_has_replicas(role))
            add_cards(&choice, role, MAX_GPUS, role != GENERATOR);
}
