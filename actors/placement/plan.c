#include "actors/placement/plan.h"

#include "actors/placement/fit.h"
#include "actors/placement/footprint.h"
#include "actors/roles/frozen_base.h"
#include "actors/roles/weight_sync.h"

Placement *plan_placement(Plan *plan, Role role)
{
    return (Placement *)role_placement(&plan->config, role);
}

int plan_gpu(const Plan *plan, Role role)
{
    const Placement *p = role_placement(&plan->config, role);
    return plan->actors[role].has_model && p->devices.count ? p->devices.first : -1;
}

/* A run without LoRA shares nothing, so that all its actors can offload whole. */
static bool may_share_base(const Plan *plan, Role role)
{
    const Config *c = &plan->config;
    const Placement *p = role_placement(c, role);
    if (!plan->actors[role].has_model || (p->device == DEVICE_CUDA && !p->devices.count))
        return false;
    if (role == REFERENCE || role == REWARD)
        return role_has_adapter(c, POLICY) || role_has_adapter(c, CRITIC);
    return role_has_adapter(c, role);
}

static bool have_one_base(const Plan *plan, Role a, Role b)
{
    const Config *c = &plan->config;
    return may_share_base(plan, a) && may_share_base(plan, b) &&
           plan_gpu(plan, a) == plan_gpu(plan, b) &&
           role_placement(c, a)->precision == role_placement(c, b)->precision &&
           role_model(c, a)->init == role_model(c, b)->init &&
           string_is(plan->inputs->folders[a].text, plan->inputs->folders[b].text);
}

Role plan_lender(const Plan *plan, Role role)
{
    /* The critic comes last, because its base lacks the language model's head. */
    static const Role order[] = {POLICY, GENERATOR, REFERENCE, REWARD, CRITIC};
    for (size_t i = 0; i < LENGTH(order); i++)
        if (have_one_base(plan, order[i], role))
            return order[i];
    return role;
}

BaseUse plan_base_use(const Plan *plan, Role role)
{
    if (plan_lender(plan, role) != role)
        return BASE_BORROWED;
    for (Role other = 0; other < N_ROLES; other++)
        if (other != role && plan_lender(plan, other) == role)
            return BASE_LENT;
    return BASE_OWN;
}

bool plan_sleeps(const Plan *plan, Role role)
{
    return plan_gpu(plan, role) >= 0 &&
           role_placement(&plan->config, role)->offload == OFFLOAD_IDLE;
}

size_t plan_actor_bytes(const Plan *plan, Role role)
{
    const Footprint *m = &plan->actors[role].memory;
    return m->state + m->working + m->published + m->lent + m->process;
}

size_t plan_actor_room(const Plan *plan, Role role)
{
    const Footprint *m = &plan->actors[role].memory;
    return plan_sleeps(plan, role) ? m->state + m->working : 0;
}

size_t plan_actor_host_bytes(const Plan *plan, Role role)
{
    const Footprint *m = &plan->actors[role].memory;
    return m->host_published + m->host_process + (plan_sleeps(plan, role) ? m->state : 0);
}

size_t plan_gpu_resident(const Plan *plan, int gpu)
{
    size_t bytes = 0;
    for (Role role = 0; role < N_ROLES; role++)
        if (plan_gpu(plan, role) == gpu)
            bytes += plan_actor_bytes(plan, role) - plan_actor_room(plan, role);
    return bytes;
}

size_t plan_gpu_peak(const Plan *plan, int gpu)
{
    size_t largest = 0;
    for (Role role = 0; role < N_ROLES; role++)
        if (plan_gpu(plan, role) == gpu)
            largest = MAX(largest, plan_actor_room(plan, role));
    return plan_gpu_resident(plan, gpu) + largest;
}

size_t plan_host_peak(const Plan *plan)
{
    size_t bytes = footprint_of_scheduler(plan->inputs);
    for (Role role = 0; role < N_ROLES; role++)
        bytes += plan_gpu(plan, role) < 0 ? plan_actor_bytes(plan, role)
                                          : plan_actor_host_bytes(plan, role);
    return bytes;
}

size_t plan_host_certain(const Plan *plan)
{
    size_t bytes = 0;
    for (Role role = 0; role < N_ROLES; role++) {
        const Footprint *m = &plan->actors[role].memory;
        bytes += plan_gpu(plan, role) < 0 ? m->state + m->published + m->lent
                                          : plan_actor_host_bytes(plan, role) - m->host_process;
    }
    return bytes;
}

/* The most samples that one request to the role holds. */
static int64_t request_samples(const Plan *plan, const Algorithm *algorithm, Role role)
{
    int64_t rows = plan->purpose == FOR_TRAINING ? plan->config.batch_size : 0;
    int64_t held_out = MAX(plan->inputs->eval.n, plan->inputs->questions.n);
    if (!config_is_online(&plan->config))
        return MAX(rows, held_out) * algorithm->unit_samples;
    int64_t trained = rows * plan->config.rl.samples_per_prompt;
    if (role_trains(role, plan->purpose))
        return trained;
    return MAX(held_out, trained + (role == REFERENCE ? 0 : rows * algorithm->baseline_samples));
}

/* Gives `auto` the largest sizes that are of any use. */
static Status choose_sizes(Plan *plan, const Algorithm *algorithm, Role role, Error *err)
{
    Placement *p = plan_placement(plan, role);
    int64_t samples = request_samples(plan, algorithm, role);
    int length = role == GENERATOR ? plan->inputs->longest_prompt : plan->actors[role].max_length;
    if (role == GENERATOR && plan->config.generator.max_sequences == AUTO)
        plan->config.generator.max_sequences = (int)MIN(samples, hardware_max_sequences(p));
    if (p->micro_batch_tokens != AUTO)
        return OK;
    Device *shapes;
    TRY(hardware_open_shapes(&shapes, p, err));
    p->micro_batch_tokens = (int)MIN(shapes->kernels->micro_batch_tokens, samples * length);
    device_destroy(shapes);
    return OK;
}

static Status plan_role(Plan *plan, const Algorithm *algorithm, Role role, Machine *machine,
                        Error *err)
{
    const RunInputs *inputs = plan->inputs;
    plan->actors[role] = (ActorPlan){
        .runs = true,
        .has_model = true,
        .max_length = role == REWARD ? inputs->reward_models->max_length : inputs->longest,
        .unit_samples = role == POLICY ? algorithm->unit_samples : 1,
    };
    char section[16];
    snprintf(section, sizeof section, "%s.", role_name(role));
    TRY(hardware_settle(plan_placement(plan, role), section, machine, err));
    return choose_sizes(plan, algorithm, role, err);
}

/* Whether the generator's log-probabilities are the policy's to the bit. */
static bool samples_exactly(const Plan *plan)
{
    SyncRoute route = sync_route(&plan->config, plan->purpose);
    const GpuInfo *gpus = plan->machine->list.gpus;
    if (route != SYNC_COPIED)
        return route != SYNC_HOST;
    return string_is(gpus[plan_gpu(plan, POLICY)].name, gpus[plan_gpu(plan, GENERATOR)].name);
}

/* An evaluation asks nothing of the critic, and of the policy only what no generator gives. */
static bool is_needed(const Config *config, const Algorithm *algorithm, Purpose purpose, Role role)
{
    bool only_learns = role == CRITIC || (role == POLICY && config_is_online(config));
    return algorithm->roles[role] && (purpose == FOR_TRAINING || !only_learns);
}

Status plan_make(Plan *out, const Config *config, const Algorithm *algorithm, Purpose purpose,
                 const RunInputs *inputs, Machine *machine, Error *err)
{
    *out = (Plan){.config = *config, .purpose = purpose, .inputs = inputs, .machine = machine};
    for (Role role = 0; role < N_ROLES; role++) {
        if (!is_needed(config, algorithm, purpose, role))
            continue;
        if (inputs->shapes[role].family)
            TRY(plan_role(out, algorithm, role, machine, err));
        else
            out->actors[role] = (ActorPlan){.runs = true, .memory.process = PROCESS_BYTES};
    }
    TRY(fit_plan(out, config, err));
    Config *chosen = &out->config;
    chosen->device = chosen->policy.placement.device;
    chosen->precision = chosen->policy.placement.precision;
    if (chosen->rl.recompute_logprobs == SWITCH_AUTO)
        chosen->rl.recompute_logprobs = samples_exactly(out) ? SWITCH_OFF : SWITCH_ON;
    return OK;
}
