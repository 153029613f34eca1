#include "actors/placement/verdict.h"

#include "actors/placement/measure.h"
#include "actors/placement/sizes.h"
#include "actors/placement/totals.h"
#include "actors/roles/frozen_base.h"
#include "base/log.h"

/* Changes the role's settings and names the change, or does nothing where it does not apply. */
typedef void (*Remedy)(Plan *plan, Role role, Text *name);

static TrainerConfig *trainer_of(Plan *plan, Role role)
{
    return role_trains(role, plan->purpose) ? (TrainerConfig *)role_trainer(&plan->config, role)
                                            : NULL;
}

static void recompute(Plan *plan, Role role, Text *name)
{
    TrainerConfig *trainer = trainer_of(plan, role);
    if (trainer && !trainer->recompute) {
        trainer->recompute = true;
        text_appendf(name, " %s.recompute=true", role_name(role));
    }
}

static void use_sgd(Plan *plan, Role role, Text *name)
{
    TrainerConfig *trainer = trainer_of(plan, role);
    if (trainer && trainer->optimizer.name != OPTIMIZER_SGD) {
        trainer->optimizer.name = OPTIMIZER_SGD;
        text_appendf(name, " %s.optimizer.name=sgd", role_name(role));
    }
}

static void use_lora(Plan *plan, Role role, Text *name)
{
    TrainerConfig *trainer = trainer_of(plan, role);
    if (trainer && !role_has_adapter(&plan->config, role)) {
        trainer->lora.rank = 16;
        text_appendf(name, " %s.lora.rank=16", role_name(role));
    }
}

static void shrink_micro_batch(Plan *plan, Role role, Text *name)
{
    int *tokens = &plan_placement(plan, role)->micro_batch_tokens;
    if (*tokens > least_micro_batch(plan, role)) {
        *tokens = least_micro_batch(plan, role);
        text_appendf(name, " %s.micro_batch_tokens=%d", role_name(role), *tokens);
    }
}

static void offload(Plan *plan, Role role, Text *name)
{
    if (plan_card(plan, role) >= 0 && plan_placement(plan, role)->offload == OFFLOAD_NONE) {
        plan_placement(plan, role)->offload = OFFLOAD_IDLE;
        text_appendf(name, " %s.offload=idle", role_name(role));
    }
}

static void offload_optimizer(Plan *plan, Role role, Text *name)
{
    Placement *p = plan_placement(plan, role);
    if (trainer_of(plan, role) && plan_card(plan, role) >= 0 && p->offload != OFFLOAD_OPTIMIZER) {
        p->offload = OFFLOAD_OPTIMIZER;
        text_appendf(name, " %s.offload=optimizer", role_name(role));
    }
}

static void shrink_cache(Plan *plan, Role role, Text *name)
{
    if (role == GENERATOR) {
        plan->config.generator.cache_tokens = plan->actors[role].max_length;
        text_appendf(name, " generator.cache_tokens=%d", plan->actors[role].max_length);
    }
}

static void halve_length(Plan *plan, Role role, Text *name)
{
    int length = CEIL_DIV(plan->inputs->longest, 2);
    Placement *p = plan_placement(plan, role);
    bool at_least = p->micro_batch_tokens <= least_micro_batch(plan, role);
    if (role != REWARD || !plan->inputs->reward_models->by_text)
        plan->actors[role].max_length = length;
    if (at_least)
        p->micro_batch_tokens = MIN(p->micro_batch_tokens, least_micro_batch(plan, role));
    if (!name->length)
        text_appendf(name, " data.max_length=%d", length);
    if (role == POLICY && config_generates(&plan->config) &&
        plan->config.generator.sampling.max_new_tokens >= length)
        text_appendf(name, " and a lower generator.max_new_tokens");
}

static void apply(Plan *plan, int place, Remedy remedy, Text *name)
{
    Error ignored; /* The same files were read a moment ago, and a failure changes no figure. */
    for (Role role = 0; role < N_ROLES; role++)
        if (plan->actors[role].has_model && seats_on(plan, role, place))
            remedy(plan, role, name);
    measure_again(plan, &ignored);
}

/* Keeps the most replicas with which the place has enough, or else one. */
static void drop_replicas(Plan *plan, int place, Role role)
{
    Error ignored;
    int *replicas = &plan_placement(plan, role)->replicas, kept = 1;
    for (int too_many = *replicas; too_many - kept > 1;) {
        *replicas = (kept + too_many) / 2;
        *(plan_peak(plan, place) <= plan_budget(plan, place) ? &kept : &too_many) = *replicas;
    }
    *replicas = kept;
    measure_again(plan, &ignored);
}

static bool list_if_it_helps(const Plan *plan, const Plan *changed, int place, const Text *name,
                             Text *out)
{
    const size_t visible = 10000000; /* In two decimals of a gigabyte. */
    if (!name->length || plan_peak(changed, place) + visible > plan_peak(plan, place))
        return false;
    text_appendf(out, "\n  %.2f GB with%s", gigabytes(plan_peak(changed, place)), name->data);
    return true;
}

/* A line for each remedy that helps, with the memory that the place would then need. */
static void list_remedies(const Plan *plan, int place, Text *out)
{
    static const Remedy remedies[] = {recompute,    shrink_micro_batch, offload, offload_optimizer,
                                      shrink_cache, halve_length,       use_sgd, use_lora};
    Plan all = *plan;
    int n_listed = 0;
    for (Role role = 0; role < N_ROLES; role++) {
        if (plan_replicas(plan, role) < 2)
            continue;
        Plan changed = *plan;
        Text name = {0};
        drop_replicas(&changed, place, role);
        text_appendf(&name, " %s.replicas=%d", role_name(role), plan_replicas(&changed, role));
        if (list_if_it_helps(plan, &changed, place, &name, out)) {
            plan_placement(&all, role)->replicas = plan_replicas(&changed, role);
            n_listed++;
        }
        text_free(&name);
    }
    for (size_t i = 0; i < LENGTH(remedies); i++) {
        Plan changed = *plan;
        Text name = {0};
        apply(&changed, place, remedies[i], &name);
        if (list_if_it_helps(plan, &changed, place, &name, out)) {
            Plan further = all; /* The two kinds of offload exclude each other. */
            apply(&further, place, remedies[i], &name);
            if (plan_peak(&further, place) <= plan_peak(&all, place))
                all = further;
            n_listed++;
        }
        text_free(&name);
    }
    if (n_listed > 1)
        text_appendf(out, "\n  %.2f GB with all of these", gigabytes(plan_peak(&all, place)));
}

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
