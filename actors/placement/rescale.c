/* Changing the number of a role's replicas while the run goes on. */
#include "actors/placement/layouts.h"
#include "actors/placement/totals.h"

static Status check_role(const Plan *plan, Role role, int replicas, Error *err)
{
    const char *name = role_name(role);
    if (!role_has_replicas(role))
        return bad_input(err,
                         "the %s trains, so there is exactly one; only generator, reference and "
                         "reward have replicas",
                         name);
    if (!plan->actors[role].runs && role == REWARD && reward_is_set(&plan->config.reward))
        return bad_input(err, "this run has no reward actor, as every source is a service or a "
                              "worker; a source's `concurrency` says how many calls run at once");
    if (!plan->actors[role].runs)
        return bad_input(err, "this run has no %s", name);
    if (replicas < 0 || replicas > MAX_REPLICAS)
        return bad_input(err, "the %s can have 0 to %d replicas, not %d", name, MAX_REPLICAS,
                         replicas);
    if (replicas && plan->actors[role].has_model && plan_card(plan, role) == HOST &&
        !plan->machine->unseen && role_placement(&plan->config, role)->device == DEVICE_CUDA)
        return bad_input(err,
                         "the %s computes on a GPU and the run's host has none; start it on "
                         "another with `troupe actor %s --join`",
                         name, name);
    Plan grown = *plan;
    plan_placement(&grown, role)->replicas = replicas;
    return layout_check_cards(&grown, role, err);
}

static Status check_none_borrows(const Plan *plan, Role lender, Error *err)
{
    for (Role role = 0; role < N_ROLES; role++)
        for (int replica = 0; role != lender && replica < plan_replicas(plan, role); replica++)
            if (seat_lender(plan, role, replica) == lender)
                return bad_input(err,
                                 "the %s maps the frozen base of the first %s, so that one must "
                                 "stay; the least is %s=1",
                                 role_name(role), role_name(lender), role_name(lender));
    return OK;
}

/* The first place that `grown` fills further and beyond its memory; false if there is none. Even
 * the host's worst case counts here, since running out would end a run that is doing well. */
static bool overfills(const Plan *plan, const Plan *grown, int *place)
{
    for (int i = machine_cards(plan->machine) - 1; i >= -plan_nodes(plan); i--) {
        *place = i >= 0 ? machine_card(plan->machine, i) : host_of(-1 - i);
        size_t peak = plan_peak(grown, *place);
        if (peak > plan_budget(plan, *place) && peak > plan_peak(plan, *place))
            return true;
    }
    return false;
}

static int most_that_fit(const Plan *plan, Role role, int too_many)
{
    Plan trial = *plan;
    int fitting = plan_replicas(plan, role), place;
    while (too_many - fitting > 1) {
        int middle = plan_placement(&trial, role)->replicas = (fitting + too_many) / 2;
        *(overfills(plan, &trial, &place) ? &too_many : &fitting) = middle;
    }
    return fitting;
}

static Status check_memory(const Plan *plan, Role role, int replicas, Error *err)
{
    Plan grown = *plan;
    plan_placement(&grown, role)->replicas = replicas;
    int place;
    if (!overfills(plan, &grown, &place))
        return OK;
    return bad_input(err,
                     "with %s=%d, %s would need %.2f GB and can give %.2f GB; the most that fits "
                     "is %s=%d, and more can join from other hosts",
                     role_name(role), replicas, place_name(plan, place).text,
                     gigabytes(plan_peak(&grown, place)), gigabytes(plan_budget(plan, place)),
                     role_name(role), most_that_fit(plan, role, replicas));
}

Status plan_rescale(Plan *plan, Role role, int replicas, Error *err)
{
    TRY(check_role(plan, role, replicas, err));
    if (replicas > plan_replicas(plan, role))
        TRY(check_memory(plan, role, replicas, err));
    if (replicas == 0) {
        TRY(check_none_borrows(plan, role, err));
        plan->actors[role].lends = false;
    }
    plan_placement(plan, role)->replicas = replicas;
    return OK;
}
