#include "actors/placement/remedies.h"

#include "actors/placement/measure.h"
#include "actors/placement/sizes.h"
#include "actors/placement/totals.h"
#include "actors/roles/frozen_base.h"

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

void list_remedies(const Plan *plan, int place, Text *out)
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
