#include "actors/placement/estimate.h"

#include <math.h>

#include "actors/placement/seat.h"
#include "actors/roles/weight_sync.h"

bool role_is_in_step(const Plan *plan, Role role)
{
    bool only_evaluates = !config_is_online(&plan->config) && (role == GENERATOR || role == REWARD);
    return plan->actors[role].has_model && !only_evaluates;
}

static int passes_of(const Plan *plan)
{
    return config_is_online(&plan->config) ? plan->config.rl.passes : 1;
}

static Cost cost_of_role(const Plan *plan, Role role)
{
    const Config *c = &plan->config;
    Cost cost = {0};
    if (!role_is_in_step(plan, role))
        return cost;
    bool rescores = config_is_online(c) && c->rl.recompute_logprobs == SWITCH_ON;
    bool values_with_update = role == CRITIC && workload_of(plan, role).requests == 1 &&
                              plan_take_turns(plan, POLICY, CRITIC);
    if (role == GENERATOR)
        cost_add_generating(&cost, plan);
    else if (role == POLICY ? rescores : !values_with_update)
        cost_add_scoring(&cost, plan, role);
    for (int pass = 0; pass < passes_of(plan) && role_trains(role, plan->purpose); pass++)
        cost_add_training(&cost, plan, role);
    return cost;
}

double role_seconds(const Plan *plan, Role role)
{
    Cost cost = cost_of_role(plan, role);
    return cost_seconds(&cost);
}

/* How many whole copies of the weights the generators fetch from other nodes. */
static double remote_copies(const Plan *plan, int publishers)
{
    int remote = 0;
    for (int seat = 0; seat < plan_seats(plan, GENERATOR); seat++)
        for (int rank = 0; rank < publishers; rank++)
            remote += seat_node(plan, GENERATOR, seat) != seat_node(plan, POLICY, rank);
    return (double)remote / publishers / plan_ranks(plan, GENERATOR);
}

static void estimate_sync(Estimate *e, const Plan *plan)
{
    SyncRoute route = sync_route(&plan->config, plan->purpose);
    if (route == SYNC_NONE || !config_is_online(&plan->config))
        return;
    bool by_host = route == SYNC_HOST;
    int publishers = by_host ? plan_ranks(plan, POLICY) : 1;
    double whole = (double)plan->actors[POLICY].memory.unfrozen *
                   (by_host ? sizeof(float) : element_bytes(plan, POLICY));
    double written = sync_is_in_place(&plan->config, plan->purpose) ? 0 : whole / publishers,
           read = route == SYNC_MAPPED ? 0 : whole / plan_ranks(plan, GENERATOR);
    Speeds speeds = assumed_speeds(plan, POLICY);
    double speed = by_host && plan->config.policy.placement.device == DEVICE_CUDA ? HOST_LINK_SPEED
                                                                                  : speeds.link;
    e->roles[POLICY].bytes[TRAFFIC_SYNC] = written;
    e->roles[GENERATOR].bytes[TRAFFIC_SYNC] = read;
    e->relayed = whole * remote_copies(plan, publishers);
    e->sync = (written + read) / speed + e->relayed / SCHEDULER_SPEED;
}

/* Policy and critic that both sleep change places for every update. */
static double offload_seconds(const Plan *plan, Role role)
{
    if (!plan_sleeps(plan, role) || !role_is_in_step(plan, role))
        return 0;
    bool alternates = !role_has_replicas(role) && plan_sleeps(plan, POLICY) &&
                      plan_sleeps(plan, CRITIC) && roles_meet(plan, POLICY, CRITIC);
    double sleeps = alternates ? passes_of(plan) * workload_of(plan, role).requests : 1;
    return 2 * sleeps * (double)seat_memory(plan, role, largest_seat(plan, role)).state /
           HOST_LINK_SPEED;
}

/* Two roles that are asked at once. */
static double together(const Estimate *e, const Plan *plan, Role a, Role b)
{
    double first = cost_seconds(&e->roles[a]), second = cost_seconds(&e->roles[b]);
    return roles_meet(plan, a, b) ? first + second : fmax(first, second);
}

Estimate plan_estimate(const Plan *plan)
{
    Estimate e = {0};
    for (Role role = 0; role < N_ROLES; role++) {
        e.roles[role] = cost_of_role(plan, role);
        e.offload += offload_seconds(plan, role);
    }
    estimate_sync(&e, plan);
    double collect = cost_seconds(&e.roles[GENERATOR]) + together(&e, plan, REFERENCE, REWARD);
    double learn = together(&e, plan, POLICY, CRITIC);
    bool overlaps = plan->config.rl.max_staleness && !roles_meet(plan, GENERATOR, POLICY);
    e.seconds = (overlaps ? fmax(collect + e.sync, learn) : collect + learn + e.sync) + e.offload;
    return e;
}
