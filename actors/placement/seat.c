#include "actors/placement/seat.h"

#include "actors/config/gpu_range.h"
#include "actors/placement/totals.h"
#include "actors/roles/frozen_base.h"
#include "actors/roles/weight_sync.h"

/* The last two lack the language model's head, so they lend to none before them. */
static const Role LENDING_ORDER[] = {POLICY, GENERATOR, REFERENCE, REWARD, CRITIC};

Placement *plan_placement(Plan *plan, Role role)
{
    return (Placement *)role_placement(&plan->config, role);
}

int plan_replicas(const Plan *plan, Role role)
{
    if (!plan->actors[role].runs)
        return 0;
    return role_has_replicas(role) ? role_placement(&plan->config, role)->replicas : 1;
}

Parallel plan_layout(const Plan *plan, Role role)
{
    return plan->actors[role].has_model ? role_placement(&plan->config, role)->parallel
                                        : PARALLEL_ALONE;
}

int plan_ranks(const Plan *plan, Role role)
{
    return parallel_ranks(plan_layout(plan, role));
}

int plan_seats(const Plan *plan, Role role)
{
    return plan_replicas(plan, role) * plan_ranks(plan, role);
}

int plan_nodes(const Plan *plan)
{
    return plan->machine->nodes;
}

int seat_card(const Plan *plan, Role role, int seat)
{
    const GpuRange *gpus = &role_placement(&plan->config, role)->devices;
    return plan->actors[role].has_model && gpus->count ? gpu_range_at(gpus, seat) : HOST;
}

int plan_card(const Plan *plan, Role role)
{
    return seat_card(plan, role, 0);
}

/* On the CPU, tensor groups spread over the nodes in a way that no later replica changes. */
int seat_node(const Plan *plan, Role role, int seat)
{
    int card = seat_card(plan, role, seat), nodes = plan_nodes(plan);
    if (card != HOST)
        return card_node(card);
    if (plan->machine->unseen)
        return -1;
    if (nodes == 1 || role_placement(&plan->config, role)->device == DEVICE_CUDA)
        return 0;
    Parallel layout = plan_layout(plan, role);
    int group = seat / layout.tensor, groups = parallel_ranks(layout) / layout.tensor;
    return groups < nodes ? group % nodes : group % groups * nodes / groups;
}

int seat_place(const Plan *plan, Role role, int seat)
{
    int card = seat_card(plan, role, seat);
    return card != HOST            ? card
           : plan->machine->unseen ? NOWHERE
                                   : host_of(seat_node(plan, role, seat));
}

int seats_on(const Plan *plan, Role role, int place)
{
    int count = 0;
    for (int seat = 0, seats = plan_seats(plan, role); seat < seats; seat++)
        count += seat_place(plan, role, seat) == place;
    return count;
}

bool roles_meet(const Plan *plan, Role a, Role b)
{
    for (int seat = 0; seat < plan_seats(plan, a); seat++)
        if (seats_on(plan, b, seat_place(plan, a, seat)))
            return true;
    return false;
}

bool plan_sleeps(const Plan *plan, Role role)
{
    return plan_card(plan, role) != HOST &&
           role_placement(&plan->config, role)->offload == OFFLOAD_IDLE;
}

/* A run without LoRA shares nothing, so that all its actors can offload whole. */
static bool plan_may_share_base(const Plan *plan, Role role)
{
    const Config *c = &plan->config;
    const Placement *p = role_placement(c, role);
    if (!plan->actors[role].has_model || (p->device == DEVICE_CUDA && !p->devices.count) ||
        plan_ranks(plan, role) > 1 || c->cluster.launcher == LAUNCHER_EXTERNAL)
        return false;
    if (role == REFERENCE || role == REWARD)
        return role_has_adapter(c, POLICY) || role_has_adapter(c, CRITIC);
    return role_has_adapter(c, role);
}

static bool can_lend_to(const Plan *plan, Role lender, Role role, int seat)
{
    const Config *c = &plan->config;
    bool lacks_head = lender == CRITIC || (lender == REWARD && role != REWARD && role != CRITIC);
    return !lacks_head && plan_may_share_base(plan, role) &&
           seat_place(plan, lender, 0) == seat_place(plan, role, seat) &&
           role_placement(c, lender)->precision == role_placement(c, role)->precision &&
           role_model(c, lender)->init == role_model(c, role)->init &&
           string_is(plan->inputs->folders[lender].text, plan->inputs->folders[role].text);
}

Role seat_lender(const Plan *plan, Role role, int seat)
{
    if (seat == 0 && plan->actors[role].lends)
        return N_ROLES;
    for (size_t i = 0; i < LENGTH(LENDING_ORDER); i++) {
        Role lender = LENDING_ORDER[i];
        if (plan->actors[lender].lends && can_lend_to(plan, lender, role, seat))
            return lender;
    }
    return N_ROLES;
}

static bool has_borrower(const Plan *plan, Role lender)
{
    for (Role role = 0; role < N_ROLES; role++)
        for (int replica = 0; replica < plan_replicas(plan, role); replica++)
            if (seat_lender(plan, role, replica) == lender)
                return true;
    return false;
}

void plan_choose_lenders(Plan *plan)
{
    for (Role role = 0; role < N_ROLES; role++)
        plan->actors[role].lends = false;
    for (size_t i = 0; i < LENGTH(LENDING_ORDER); i++) {
        Role role = LENDING_ORDER[i];
        if (!plan_replicas(plan, role) || !plan_may_share_base(plan, role) ||
            seat_lender(plan, role, 0) != N_ROLES)
            continue;
        plan->actors[role].lends = true; /* To see who would borrow. */
        plan->actors[role].lends = has_borrower(plan, role);
    }
}

SeatKind seat_kind(const Plan *plan, Role role, int seat)
{
    int ranks = plan_ranks(plan, role), each_stage = ranks / plan_layout(plan, role).pipeline;
    if (ranks > 1)
        return (SeatKind){BASE_OWN,
                          .rank = seat % ranks ? ROUND_UP(seat % ranks + 1, each_stage) - 1 : 0};
    int card = seat_card(plan, role, seat), policy_card = plan_card(plan, POLICY);
    return (SeatKind){
        .base_use = seat == 0 && plan->actors[role].lends      ? BASE_LENT
                    : seat_lender(plan, role, seat) != N_ROLES ? BASE_BORROWED
                                                               : BASE_OWN,
        .apart = role == GENERATOR && card != HOST && policy_card != HOST && card != policy_card,
    };
}

int seat_kind_index(const Plan *plan, Role role, SeatKind kind)
{
    return kind.rank
               ? N_FIRST_KINDS + parallel_coordinates(plan_layout(plan, role), kind.rank).pipeline
               : 2 * (int)kind.base_use + kind.apart;
}

static Footprint measured(const Plan *plan, Role role, int seat)
{
    return plan->actors[role].kinds[seat_kind_index(plan, role, seat_kind(plan, role, seat))];
}

/* On the policy's node, but on other GPUs than its first. */
static int generators_beside(const Plan *plan)
{
    int count = 0, first = plan_card(plan, POLICY);
    for (int seat = 0; seat < plan_seats(plan, GENERATOR) && first != HOST; seat++) {
        int card = seat_card(plan, GENERATOR, seat);
        count += card != HOST && card != first && card_node(card) == card_node(first);
    }
    return count;
}

Footprint seat_memory(const Plan *plan, Role role, int seat)
{
    Footprint m = measured(plan, role, seat);
    if ((role != POLICY && role != GENERATOR) || seat > 0)
        return m;
    /* The policy makes the copy, but if the first generator computes from it, it counts there. */
    SyncRoute route = sync_route(&plan->config, plan->purpose);
    if (route == SYNC_MAPPED && plan_replicas(plan, GENERATOR))
        m.published = role == GENERATOR ? measured(plan, POLICY, 0).published : 0;
    /* To map that copy, each generator on another GPU may need a context on this one too. */
    if (role == POLICY && (route == SYNC_MAPPED || route == SYNC_COPIED))
        m.process += cuda_shapes().own_bytes * (size_t)generators_beside(plan);
    return m;
}

size_t seat_bytes(const Plan *plan, Role role, int seat)
{
    Footprint m = seat_memory(plan, role, seat);
    return m.state + m.working + m.published + m.lent + m.process;
}

size_t seat_room(const Plan *plan, Role role, int seat)
{
    Footprint m = measured(plan, role, seat);
    return plan_sleeps(plan, role) ? m.state + m.working : 0;
}

size_t seat_host_bytes(const Plan *plan, Role role, int seat)
{
    Footprint m = measured(plan, role, seat);
    return m.host_published + m.host_process + m.offloaded +
           (plan_sleeps(plan, role) ? m.state : 0);
}

size_t largest_room_on(const Plan *plan, Role role, int card)
{
    size_t largest = 0;
    int ranks = plan_ranks(plan, role),
        seats = plan_sleeps(plan, role) ? plan_seats(plan, role) : 0;
    for (int first = 0; first < seats; first += ranks) {
        size_t room = 0;
        for (int seat = first; seat < first + ranks; seat++)
            room += seat_card(plan, role, seat) == card ? seat_room(plan, role, seat) : 0;
        largest = MAX(largest, room);
    }
    return largest;
}

int largest_seat_on(const Plan *plan, Role role, int place)
{
    int largest = -1;
    for (int seat = 0, seats = plan_seats(plan, role); seat < seats; seat++)
        if (seat_place(plan, role, seat) == place &&
            (largest < 0 || seat_bytes(plan, role, seat) > seat_bytes(plan, role, largest)))
            largest = seat;
    return largest;
}

int largest_seat(const Plan *plan, Role role)
{
    int largest = 0;
    for (int seat = 1; seat < MAX(plan_seats(plan, role), plan_ranks(plan, role)); seat++)
        if (seat_bytes(plan, role, seat) > seat_bytes(plan, role, largest))
            largest = seat;
    return largest;
}

Seat plan_seat(const Plan *plan, Role role, int replica, int rank)
{
    const ActorPlan *actor = &plan->actors[role];
    int ranks = plan_ranks(plan, role), number = replica * ranks + rank;
    int card = seat_card(plan, role, number);
    Footprint m = measured(plan, role, number);
    Role lender = seat_lender(plan, role, number);
    Seat seat = {.config = plan->config,
                 .node = seat_node(plan, role, number),
                 .gpu = card == HOST ? -1 : card_gpu(card),
                 .base_use = seat_kind(plan, role, number).base_use,
                 .lender = lender == N_ROLES ? role : lender,
                 .tensor_bytes = m.state + m.working};
    Placement *p = (Placement *)role_placement(&seat.config, role);
    if (card != HOST) {
        size_t budget = machine_gpu_budget(plan->machine, card);
        p->devices = (GpuRange){0};
        for (int i = 0; i < ranks; i++)
            gpu_range_append(&p->devices, seat_card(plan, role, replica * ranks + i));
        seat.room = seat_room(plan, role, number);
        seat.moved = m.state;
        seat.shared_room = budget - MIN(budget, plan_gpu_resident(plan, card));
    } else if (actor->has_model && p->device == DEVICE_CPU && seat.node >= 0) {
        p->threads = actor->threads;
        seat.cores = actor->threads == AUTO ? available_cores() : actor->threads;
    }
    return seat;
}

bool plan_take_turns(const Plan *plan, Role a, Role b)
{
    if (!plan_replicas(plan, a) || !plan_replicas(plan, b))
        return false;
    Seat first = plan_seat(plan, a, 0, 0), second = plan_seat(plan, b, 0, 0);
    int cores = first.cores * plan_ranks(plan, a) + second.cores * plan_ranks(plan, b);
    return first.node == second.node && first.gpu == second.gpu &&
           (first.gpu >= 0 || cores > available_cores());
}
