#include "actors/placement/plan.h"

#include "actors/placement/fit.h"
#include "actors/placement/footprint.h"
#include "actors/placement/seat.h"
#include "actors/roles/weight_sync.h"
#include "base/log.h"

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

static Status settle(Plan *plan, Role role, Machine *machine, Error *err)
{
    Placement *p = plan_placement(plan, role);
    char section[16];
    snprintf(section, sizeof section, "%s.", role_name(role));
    bool asks_for_gpu = p->device == DEVICE_CUDA && !p->devices.count;
    Status status = hardware_settle(p, section, machine, err);
    if (status && asks_for_gpu && !plan_replicas(plan, role)) {
        Machine elsewhere; /* Those that join bring the GPUs. */
        machine_imagine(&elsewhere, 1, 0);
        return hardware_settle(p, section, &elsewhere, err);
    }
    TRY(status);
    /* hardware_settle knows only the first. */
    for (int i = 1; i < p->devices.count; i++) {
        Placement later = *p;
        later.devices = (GpuRange){gpu_range_at(&p->devices, i), 1};
        TRY(hardware_settle(&later, section, machine, err));
    }
    return OK;
}

static Status plan_role(Plan *plan, const Algorithm *algorithm, Role role, Machine *machine,
                        Error *err)
{
    const RunInputs *inputs = plan->inputs;
    ActorPlan *actor = &plan->actors[role];
    *actor = (ActorPlan){
        .runs = true,
        .has_model = true,
        .max_length = role == REWARD ? inputs->reward_models->max_length : inputs->longest,
        .unit_samples = role == POLICY ? algorithm->unit_samples : 1,
        .threads = plan_placement(plan, role)->threads,
    };
    if (actor->threads == AUTO && plan_replicas(plan, role) > 1)
        actor->threads = MAX(1, available_cores() / plan_replicas(plan, role));
    TRY(settle(plan, role, machine, err));
    return choose_sizes(plan, algorithm, role, err);
}

/* The first of the role's GPUs that is of another model than `gpu`, or else `gpu`. */
static int first_unlike(const Plan *plan, Role role, int gpu)
{
    const GpuInfo *gpus = plan->machine->list.gpus;
    for (int i = 0; i < role_placement(&plan->config, role)->devices.count; i++)
        if (!string_is(gpus[seat_gpu(plan, role, i)].name, gpus[gpu].name))
            return seat_gpu(plan, role, i);
    return gpu;
}

static void warn_of_unlike_gpus(const Plan *plan, Role role)
{
    const GpuInfo *gpus = plan->machine->list.gpus;
    int first = plan_gpu(plan, role),
        other = first == HOST ? HOST : first_unlike(plan, role, first);
    if (other != first)
        log_warning("%s.devices has GPU %d (%s) and GPU %d (%s), which round differently; results "
                    "will depend on which replica serves a sample, so the run will not repeat",
                    role_name(role), first, gpus[first].name, other, gpus[other].name);
}

/* Whether the generator's log-probabilities are the policy's to the bit. */
static bool samples_exactly(const Plan *plan)
{
    SyncRoute route = sync_route(&plan->config, plan->purpose);
    int gpu = plan_gpu(plan, POLICY);
    if (route == SYNC_NONE)
        return true;
    return route != SYNC_HOST && !plan->config.rl.max_staleness &&
           (gpu == HOST || first_unlike(plan, GENERATOR, gpu) == gpu);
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
        int *replicas = &plan_placement(out, role)->replicas;
        if (purpose == FOR_EVALUATION && role_has_replicas(role))
            *replicas = MAX(*replicas, 1); /* Nobody can join an evaluation. */
        if (inputs->shapes[role].family)
            TRY(plan_role(out, algorithm, role, machine, err));
        else
            out->actors[role] = (ActorPlan){.runs = true, .kinds[0][0].process = PROCESS_BYTES};
    }
    TRY(fit_plan(out, config, err));
    for (Role role = 0; role < N_ROLES; role++) {
        warn_of_unlike_gpus(out, role);
        out->actors[role].memory = seat_memory(out, role, 0);
    }
    Config *chosen = &out->config;
    chosen->device = chosen->policy.placement.device;
    chosen->precision = chosen->policy.placement.precision;
    if (chosen->rl.recompute_logprobs == SWITCH_AUTO)
        chosen->rl.recompute_logprobs = samples_exactly(out) ? SWITCH_OFF : SWITCH_ON;
    return OK;
}
