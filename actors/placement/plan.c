#include "actors/placement/plan.h"

#include <stdlib.h>

#include "actors/placement/fit.h"
#include "actors/placement/footprint.h"
#include "actors/placement/layouts.h"
#include "actors/placement/sizes.h"
#include "actors/placement/totals.h"
#include "actors/roles/weight_sync.h"
#include "base/log.h"

/* The most samples that one request to the role holds. */
static int64_t request_samples(const Plan *plan, Role role)
{
    const Algorithm *algorithm = &plan->algorithm;
    int64_t rows = plan->purpose == FOR_TRAINING ? plan->config.batch_size : 0;
    int64_t held_out = MAX(plan->inputs->eval.n, plan->inputs->questions.n);
    if (!config_is_online(&plan->config))
        return MAX(rows, held_out) * algorithm->unit_samples;
    if (role == GENERATOR)
        held_out *= MAX(1, plan->config.eval.generator.num_beams);
    int64_t trained = rows * plan->config.rl.samples_per_prompt;
    if (role_trains(role, plan->purpose))
        return trained;
    return MAX(held_out, trained + (role == REFERENCE ? 0 : rows * algorithm->baseline_samples));
}

/* Gives `auto` the largest sizes that are of any use. */
static Status choose_sizes(Plan *plan, Role role, Error *err)
{
    Placement *p = plan_placement(plan, role);
    int64_t samples = request_samples(plan, role);
    int length = role == GENERATOR ? plan->inputs->longest_prompt : plan->actors[role].max_length;
    if (role == GENERATOR && plan->config.generator.max_sequences == AUTO)
        plan->config.generator.max_sequences = (int)MIN(samples, hardware_max_sequences(p));
    if (p->micro_batch_tokens != AUTO)
        return OK;
    Device *shapes;
    TRY(hardware_open_shapes(&shapes, p, err));
    int64_t unit = plan->actors[role].unit_samples;
    int64_t tokens = MIN((int64_t)shapes->kernels->micro_batch_tokens * p->parallel.context,
                         CEIL_DIV(samples, unit * p->parallel.data) * unit * length);
    p->micro_batch_tokens = (int)MIN(tokens, pipelined_tokens(plan, role));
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
    return status;
}

/* An equal share of the cores for each of the role's seats on its fullest node. */
static int share_cores(const Plan *plan, Role role)
{
    int most = 0;
    for (int node = 0; node < plan_nodes(plan); node++)
        most = MAX(most, seats_on(plan, role, host_of(node)));
    return most > 1 ? MAX(1, available_cores() / most) : AUTO;
}

static Status plan_role(Plan *plan, Role role, Machine *machine, Error *err)
{
    const RunInputs *inputs = plan->inputs;
    ActorPlan *actor = &plan->actors[role];
    *actor = (ActorPlan){
        .runs = true,
        .has_model = true,
        .max_length = role == REWARD ? inputs->reward_models->max_length : inputs->longest,
        .unit_samples = role == POLICY ? plan->algorithm.unit_samples : 1,
        .threads = plan_placement(plan, role)->threads,
    };
    TRY(settle(plan, role, machine, err));
    TRY(layout_check(plan, role, err));
    if (actor->threads == AUTO)
        actor->threads = share_cores(plan, role);
    return choose_sizes(plan, role, err);
}

/* The first of the role's cards that is of another model than `card`, or else `card`. */
static int first_unlike(const Plan *plan, Role role, int card)
{
    const Machine *machine = plan->machine;
    for (int i = 0; i < role_placement(&plan->config, role)->devices.count && !machine->unseen; i++)
        if (!string_is(machine_gpu(machine, seat_card(plan, role, i))->name,
                       machine_gpu(machine, card)->name))
            return seat_card(plan, role, i);
    return card;
}

static void warn_of_unlike_gpus(const Plan *plan, Role role)
{
    int first = plan_card(plan, role),
        other = first == HOST ? HOST : first_unlike(plan, role, first);
    if (other != first &&
        role_placement(&plan->config, role)->devices.count > plan_ranks(plan, role))
        log_warning("%s.devices has %s (%s) and %s (%s), which round differently; results "
                    "will depend on which replica serves a sample, so the run will not repeat",
                    role_name(role), place_name(plan, first).text,
                    machine_gpu(plan->machine, first)->name, place_name(plan, other).text,
                    machine_gpu(plan->machine, other)->name);
}

static void warn_of_split_tensor_group(const Plan *plan, Role role)
{
    int tensor = plan_layout(plan, role).tensor;
    for (int seat = 0; seat < plan_seats(plan, role); seat++) {
        if (seat_node(plan, role, seat) == seat_node(plan, role, seat - seat % tensor))
            continue;
        log_warning("the %d tensor ranks of the %s are on several nodes, and talk in every block; "
                    "that is slow unless the network is as fast as a node's own links",
                    tensor, role_name(role));
        return;
    }
}

/* Whether the generator's log-probabilities are the policy's to the bit. Only a sum of two tensor
 * ranks' parts is the same in any order. */
static bool samples_exactly(const Plan *plan)
{
    const Placement *from = &plan->config.policy.placement, *to = &plan->config.generator.placement;
    int card = plan_card(plan, POLICY);
    if (sync_route(&plan->config, plan->purpose) == SYNC_NONE)
        return true;
    return from->device == to->device && from->precision == to->precision &&
           from->parallel.tensor == to->parallel.tensor && to->parallel.tensor <= 2 &&
           parallel_tensor_groups(from->parallel) == parallel_tensor_groups(to->parallel) &&
           !plan->config.rl.max_staleness &&
           (card == HOST || (first_unlike(plan, GENERATOR, card) == card &&
                             first_unlike(plan, POLICY, card) == card));
}

/* An evaluation asks nothing of the critic, and of the policy only what no generator gives. */
static bool is_needed(const Config *config, const Algorithm *algorithm, Purpose purpose, Role role)
{
    bool only_learns = role == CRITIC || (role == POLICY && config_is_online(config));
    return algorithm->roles[role] && (purpose == FOR_TRAINING || !only_learns);
}

/* Nobody can join an evaluation, and nothing trains in it. */
static void adapt_to_evaluation(Config *config)
{
    if (config->cluster.launcher == LAUNCHER_EXTERNAL)
        config->cluster.launcher = LAUNCHER_LOCAL;
    for (Role role = 0; role < N_ROLES; role++) {
        Placement *p = (Placement *)role_placement(config, role);
        if (role_has_replicas(role))
            p->replicas = MAX(p->replicas, 1);
        else if (p->parallel.zero < 3)
            p->parallel.zero = 0;
        if (p->offload == OFFLOAD_OPTIMIZER)
            p->offload = OFFLOAD_AUTO;
    }
}

static Status count_nodes(Machine *machine, Launcher launcher, Error *err)
{
    if (machine->nodes)
        return OK;
    machine->nodes = 1;
    machine->unseen = launcher == LAUNCHER_EXTERNAL;
    if (launcher != LAUNCHER_SLURM)
        return OK;
    const char *count = getenv(SLURM_NODES_VARIABLE);
    if (!count)
        return bad_input(
            err,
            "cluster.launcher=slurm needs an allocation, and " SLURM_NODES_VARIABLE
            " is not set; start the run under sbatch or salloc, or set cluster.launcher=local");
    char *end;
    long nodes = strtol(count, &end, 10);
    if (*end || nodes < 1 || nodes > MAX_NODES)
        return bad_input(err, SLURM_NODES_VARIABLE " is \"%.20s\", and a run takes 1 to %d nodes",
                         count, MAX_NODES);
    machine->nodes = (int)nodes;
    return OK;
}

/* Takes a plan that has all but its actors. */
static Status complete(Plan *plan, Machine *machine, Error *err)
{
    if (plan->config.algorithm == ALGORITHM_CLASSIFY) /* The data has settled them. */
        plan->config.classify =
            (ClassifyConfig){plan->inputs->labels.names, plan->inputs->labels.problem};
    if (plan->purpose == FOR_EVALUATION)
        adapt_to_evaluation(&plan->config);
    TRY(count_nodes(machine, plan->config.cluster.launcher, err));
    for (Role role = 0; role < N_ROLES; role++) {
        if (!is_needed(plan->asked, &plan->algorithm, plan->purpose, role))
            continue;
        if (plan->inputs->shapes[role].family)
            TRY(plan_role(plan, role, machine, err));
        else
            plan->actors[role] = (ActorPlan){.runs = true, .kinds[0].process = PROCESS_BYTES};
    }
    TRY(fit_plan(plan, err));
    for (Role role = 0; role < N_ROLES; role++)
        plan->actors[role].memory = seat_memory(plan, role, 0);
    Config *chosen = &plan->config;
    chosen->device = chosen->policy.placement.device;
    chosen->precision = chosen->policy.placement.precision;
    if (chosen->rl.recompute_logprobs == SWITCH_AUTO)
        chosen->rl.recompute_logprobs = samples_exactly(plan) ? SWITCH_OFF : SWITCH_ON;
    return OK;
}

Status plan_make(Plan *out, const Config *config, const Algorithm *algorithm, Purpose purpose,
                 const RunInputs *inputs, Machine *machine, Error *err)
{
    *out = (Plan){*config, config, *algorithm, purpose, inputs, machine};
    TRY(complete(out, machine, err));
    for (Role role = 0; role < N_ROLES; role++) {
        warn_of_unlike_gpus(out, role);
        warn_of_split_tensor_group(out, role);
    }
    return OK;
}

Status plan_again(Plan *out, const Plan *like, const Config *config, Error *err)
{
    *out = (Plan){*config, config, like->algorithm, like->purpose, like->inputs, like->machine};
    Machine known = *like->machine;
    return complete(out, &known, err);
}
