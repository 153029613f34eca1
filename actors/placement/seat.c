#include "actors/placement/seat.h"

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

int seat_gpu(const Plan *plan, Role role, int replica)
{
    const GpuRange *gpus = &role_placement(&plan->config, role)->devices;
    return plan->actors[role].has_model && gpus->count ? gpu_range_at(gpus, replica) : HOST;
}

int plan_gpu(const Plan *plan, Role role)
{
    return seat_gpu(plan, role, 0);
}

int seats_on(const Plan *plan, Role role, int gpu)
{
    int count = 0;
    for (int replica = 0; replica < plan_replicas(plan, role); replica++)
        count += seat_gpu(plan, role, replica) == gpu;
    return count;
}

bool plan_sleeps(const Plan *plan, Role role)
{
    return plan_gpu(plan, role) != HOST &&
           role_placement(&plan->config, role)->offload == OFFLOAD_IDLE;
}

/* A run without LoRA shares nothing, so that all its actors can offload whole. */
bool plan_may_share_base(const Plan *plan, Role role)
{
    const Config *c = &plan->config;
    const Placement *p = role_placement(c, role);
    if (!plan->actors[role].has_model || (p->device == DEVICE_CUDA && !p->devices.count))
        return false;
    if (role == REFERENCE || role == REWARD)
        return role_has_adapter(c, POLICY) || role_has_adapter(c, CRITIC);
    return role_has_adapter(c, role);
}

static bool can_lend_to(const Plan *plan, Role lender, Role role, int replica)
{
    const Config *c = &plan->config;
    bool lacks_head = lender == CRITIC || (lender == REWARD && role != REWARD && role != CRITIC);
    return !lacks_head && plan_may_share_base(plan, role) &&
           plan_gpu(plan, lender) == seat_gpu(plan, role, replica) &&
           role_placement(c, lender)->precision == role_placement(c, role)->precision &&
           role_model(c, lender)->init == role_model(c, role)->init &&
           string_is(plan->inputs->folders[lender].text, plan->inputs->folders[role].text);
}

Role seat_lender(const Plan *plan, Role role, int replica)
{
    if (replica == 0 && plan->actors[role].lends)
        return N_ROLES;
    for (size_t i = 0; i < LENGTH(LENDING_ORDER); i++) {
        Role lender = LENDING_ORDER[i];
        if (plan->actors[lender].lends && can_lend_to(plan, lender, role, replica))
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

SeatKind seat_kind(const Plan *plan, Role role, int replica)
{
    int gpu = seat_gpu(plan, role, replica), policy_gpu = plan_gpu(plan, POLICY);
    return (SeatKind){
        .base_use = replica == 0 && plan->actors[role].lends      ? BASE_LENT
                    : seat_lender(plan, role, replica) != N_ROLES ? BASE_BORROWED
                                                                  : BASE_OWN,
        .apart = role == GENERATOR && gpu != HOST && policy_gpu != HOST && gpu != policy_gpu,
    };
}

static Footprint measured(const Plan *plan, Role role, int replica)
{
    SeatKind kind = seat_kind(plan, role, replica);
    return plan->actors[role].kinds[kind.base_use][kind.apart];
}

Footprint seat_memory(const Plan *plan, Role role, int replica)
{
    Footprint m = measured(plan, role, replica);
    if (role != POLICY && (role != GENERATOR || replica > 0))
        return m;
    /* The policy makes the copy, but if the first generator computes from it, it counts there. */
    SyncRoute route = sync_route(&plan->config, plan->purpose);
    int generators = plan_replicas(plan, GENERATOR);
    if (route == SYNC_MAPPED && generators)
        m.published = role == GENERATOR ? measured(plan, POLICY, 0).published : 0;
    /* To map that copy, each generator on another GPU may need a context on this one too. */
    if (role == POLICY && (route == SYNC_MAPPED || route == SYNC_COPIED))
        m.process *= (size_t)(1 + generators - seats_on(plan, GENERATOR, plan_gpu(plan, POLICY)));
    return m;
}

size_t seat_bytes(const Plan *plan, Role role, int replica)
{
    Footprint m = seat_memory(plan, role, replica);
    return m.state + m.working + m.published + m.lent + m.process;
}

size_t seat_room(const Plan *plan, Role role, int replica)
{
    Footprint m = measured(plan, role, replica);
    return plan_sleeps(plan, role) ? m.state + m.working : 0;
}

size_t seat_host_bytes(const Plan *plan, Role role, int replica)
{
    Footprint m = measured(plan, role, replica);
    return m.host_published + m.host_process + (plan_sleeps(plan, role) ? m.state : 0);
}

size_t largest_room_on(const Plan *plan, Role role, int gpu)
{
    size_t largest = 0;
    for (int replica = 0; replica < plan_replicas(plan, role); replica++)
        if (seat_gpu(plan, role, replica) == gpu)
            largest = MAX(largest, seat_room(plan, role, replica));
    return largest;
}

int largest_seat_on(const Plan *plan, Role role, int gpu)
{
    int largest = -1;
    for (int replica = 0; replica < plan_replicas(plan, role); replica++)
        if (seat_gpu(plan, role, replica) == gpu &&
            (largest < 0 || seat_bytes(plan, role, replica) > seat_bytes(plan, role, largest)))
            largest = replica;
    return largest;
}

Seat plan_seat(const Plan *plan, Role role, int replica)
{
    const ActorPlan *actor = &plan->actors[role];
    Footprint m = measured(plan, role, replica);
    Role lender = seat_lender(plan, role, replica);
    Seat seat = {.config = plan->config,
                 .gpu = seat_gpu(plan, role, replica),
                 .base_use = seat_kind(plan, role, replica).base_use,
                 .lender = lender == N_ROLES ? role : lender,
                 .tensor_bytes = m.state + m.working};
    Placement *p = (Placement *)role_placement(&seat.config, role);
    if (seat.gpu != HOST) {
        size_t budget = machine_gpu_budget(plan->machine, seat.gpu);
        p->devices = (GpuRange){seat.gpu, 1};
        seat.room = seat_room(plan, role, replica);
        seat.moved = m.state;
        seat.shared_room = budget - MIN(budget, plan_gpu_resident(plan, seat.gpu));
    } else if (actor->has_model && p->device == DEVICE_CPU) {
        p->threads = actor->threads;
        seat.cores = actor->threads == AUTO ? available_cores() : actor->threads;
    }
    return seat;
}

Role plan_lender(const Plan *plan, Role role)
{
    return plan_seat(plan, role, 0).lender;
}
