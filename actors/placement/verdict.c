#include "actors/placement/verdict.h"

#include "actors/placement/remedies.h"
#include "actors/placement/totals.h"
#include "base/log.h"

static void append_proposal(const Plan *plan, const Proposal *proposal, Text *out)
{
    int cards = machine_usable_cards(plan->machine);
    if (proposal->overrides.length)
        text_appendf(out, "\nthese layouts fit, at an estimated %.3g s a step:\n %s",
                     proposal->seconds, proposal->overrides.data);
    else if (cards > 1)
        text_appendf(out,
                     "\nno layouts were found that fit on these %d GPUs; `troupe check --nodes N "
                     "--gpus N` tries more",
                     cards);
}

static Status refuse_gpu(const Plan *plan, int card, const Proposal *proposal, Error *err)
{
    Role largest = N_ROLES;
    size_t alone = 0, working = 0;
    int sharing = 0;
    for (Role role = 0; role < N_ROLES; role++) {
        int seat = largest_seat_on(plan, role, card);
        sharing += seats_on(plan, role, card);
        if (seat >= 0 && seat_bytes(plan, role, seat) > alone) {
            largest = role;
            alone = seat_bytes(plan, role, seat);
            working = seat_memory(plan, role, seat).working;
        }
    }
    size_t budget = machine_gpu_budget(plan->machine, card);
    Text advice = text_from("", 0);
    list_remedies(plan, card, &advice);
    /* Wherever generators go, the published weights and their contexts to map them stay here. */
    if (largest == POLICY && card == plan_card(plan, POLICY) &&
        plan_card(plan, GENERATOR) != HOST) {
        Plan moved = *plan;
        plan_placement(&moved, GENERATOR)->devices = (GpuRange){card + 1, 1};
        alone = seat_bytes(&moved, POLICY, 0);
    }
    size_t fixed = alone - working;
    if (sharing > 1 && alone < plan_gpu_peak(plan, card))
        text_appendf(&advice,
                     "\n  %.2f GB with the %s alone on it, by more GPUs or other `devices`",
                     gigabytes(alone), role_name(largest));
    if (fixed > budget)
        text_appendf(&advice,
                     "\nthe %s takes %.2f GB before any activations, so it must be split over more "
                     "GPUs by %s.parallel",
                     role_name(largest), gigabytes(fixed), role_name(largest));
    append_proposal(plan, proposal, &advice);
    error_set(err, "%s needs %.2f GB and can give %.2f GB%s%s", place_name(plan, card).text,
              gigabytes(plan_gpu_peak(plan, card)), gigabytes(budget),
              starts_with(advice.data, "\n  ") ? "; it would need" : "", advice.data);
    text_free(&advice);
    return BAD_INPUT;
}

static Status judge_host(const Plan *plan, Error *err)
{
    size_t available = host_memory_bytes();
    size_t certain = plan_host_certain(plan, plan_fullest_node(plan, plan_host_certain));
    int node = plan_fullest_node(plan, plan_host_peak);
    const char *where = plan_nodes(plan) > 1 ? " on one node" : "";
    bool offloads = false, replicates = false;
    for (Role role = 0; role < N_ROLES; role++) {
        offloads |= plan_sleeps(plan, role) || plan->actors[role].memory.offloaded;
        replicates |= plan_replicas(plan, role) > 1;
    }
    const char *or_fewer = replicates ? ", or fewer replicas" : "";
    if (certain > available && plan->purpose == FOR_EVALUATION)
        return bad_input(
            err,
            "the weights need %.1f GB%s, and this machine has %.1f GB; choose smaller models%s",
            gigabytes(certain), where, gigabytes(available), or_fewer);
    if (certain > available)
        return bad_input(
            err,
            "weights, gradients and optimizer state need %.1f GB%s, and this machine has "
            "%.1f GB; choose a smaller model than %s, or optimizer.name=sgd, or lora.rank=16%s%s",
            gigabytes(certain), where, gigabytes(available), plan->config.policy.model.name,
            or_fewer, offloads ? ", or add GPUs so that less is offloaded" : "");
    if (plan_host_peak(plan, node) <= available)
        return OK;
    Text advice = text_from("", 0);
    list_remedies(plan, host_of(node), &advice);
    for (Role role = 0; role < N_ROLES; role++)
        if (plan_card(plan, role) == HOST && plan_ranks(plan, role) > available_cores())
            text_appendf(&advice, "\n  less with fewer ranks: %s.parallel has %d, for %d cores",
                         role_name(role), plan_ranks(plan, role), available_cores());
    log_warning("at worst the actors need %.1f GB%s, and this machine has %.1f GB%s%s",
                gigabytes(plan_host_peak(plan, node)), where, gigabytes(available),
                advice.length ? "; they would need" : "", advice.data);
    text_free(&advice);
    return OK;
}

Status plan_judge(const Plan *plan, Proposal *out, Error *err)
{
    *out = (Proposal){0};
    int card = plan_overfull_card(plan);
    if (card == HOST)
        return plan->machine->imagined ? OK : judge_host(plan, err);
    if (machine_usable_cards(plan->machine) > 1)
        *out = plan_propose(plan);
    return refuse_gpu(plan, card, out, err);
}

Status plan_verdict(const Plan *plan, Error *err)
{
    Proposal proposal;
    Status status = plan_judge(plan, &proposal, err);
    text_free(&proposal.overrides);
    return status;
}
