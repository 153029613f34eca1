#include "actors/placement/options.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "actors/placement/estimate.h"
#include "actors/placement/footprint.h"
#include "actors/placement/layouts.h"
#include "actors/placement/sizes.h"

static const double AXIS_PENALTY = 0.02; /* Of nearly equal layouts, the simpler is better. */
static const double LEAST_SAVING = 0.05;

void option_apply(const Option *option, Role role, Config *config)
{
    Placement *p = (Placement *)role_placement(config, role);
    p->parallel = option->layout;
    p->devices = (GpuRange){0};
    p->offload = option->offload;
    if (role_has_replicas(role))
        p->replicas = option->replicas;
    else
        ((TrainerConfig *)role_trainer(config, role))->recompute = option->recompute;
}

/* Changes `trial`, a copy of the plan, to the option with the sizes that it is likely to get. */
static void try_on(Plan *trial, Role role, const Option *option)
{
    Placement *p = plan_placement(trial, role);
    option_apply(option, role, &trial->config);
    if (role_placement(trial->asked, role)->micro_batch_tokens == AUTO) {
        int tokens = efficient_micro_batch(trial, role);
        p->micro_batch_tokens =
            MAX(least_micro_batch(trial, role), MIN(tokens, pipelined_tokens(trial, role)));
    }
    if (role != GENERATOR || trial->asked->generator.cache_tokens != AUTO)
        return;
    int64_t tokens =
        (int64_t)sequences_a_replica(trial) * ROUND_UP(trial->actors[role].max_length, PAGE_TOKENS);
    trial->config.generator.cache_tokens = (int)MIN(tokens, MAX_CACHE_TOKENS);
}

typedef struct {
    Plan trial;
    Role role;
    int cards;
    Options options;
} Listing;

/* Replicas of the generator also cost the time that their weights take to reach them. */
static double seconds_of(Listing *l)
{
    double seconds = role_seconds(&l->trial, l->role);
    if (l->role != GENERATOR || !config_is_online(&l->trial.config))
        return seconds;
    int nodes = plan_nodes(&l->trial);
    double whole = (double)l->trial.actors[POLICY].memory.unfrozen * sizeof(float);
    return seconds +
           whole * plan_replicas(&l->trial, GENERATOR) * (nodes - 1) / nodes / SCHEDULER_SPEED;
}

static void add(Listing *l, Option option)
{
    Parallel p = option.layout;
    int axes = (p.tensor > 1) + (p.pipeline > 1) + (p.virtual_stages > 1) + (p.context > 1);
    try_on(&l->trial, l->role, &option);
    option.seconds = seconds_of(l) * (1 + AXIS_PENALTY * axes);
    RESERVE(l->options.items, l->options.capacity, l->options.n + 1);
    l->options.items[l->options.n++] = option;
}

/* With and without each saving that the user has left open. */
static void add_savings(Listing *l, Parallel layout, int replicas)
{
    const Config *asked = l->trial.asked;
    bool trains = role_trains(l->role, l->trial.purpose);
    Option option = {layout, replicas,
                     !role_has_replicas(l->role) && role_trainer(asked, l->role)->recompute,
                     role_placement(asked, l->role)->offload};
    bool may_offload = trains && option.offload == OFFLOAD_AUTO &&
                       role_trainer(asked, l->role)->optimizer.name == OPTIMIZER_ADAMW;
    if (!layout_suits(&l->trial, l->role, layout))
        return;
    for (int recompute = option.recompute; recompute <= (trains || option.recompute); recompute++)
        for (int offload = 0; offload <= may_offload; offload++)
            add(l, (Option){layout, replicas, recompute,
                            offload ? OFFLOAD_OPTIMIZER : option.offload});
}

/* Fills the cards with copies of a split model: data ranks, or replicas where it has them. */
static void add_copies(Listing *l, Parallel split)
{
    int most = layout_suits(&l->trial, l->role, split) ? l->cards / parallel_ranks(split) : 0;
    for (int copies = most; copies > 0; copies /= 2) {
        Parallel spread = split;
        spread.data = copies;
        for (spread.zero = 0; spread.zero <= 3 && l->role != GENERATOR; spread.zero++)
            if (spread.zero == 3 || !role_has_replicas(l->role))
                add_savings(l, spread, 1);
        if (role_has_replicas(l->role))
            add_savings(l, split, copies);
    }
}

static void add_splits(Listing *l)
{
    bool only_tensor = l->role == GENERATOR;
    for (int tensor = 1; tensor <= MIN(l->cards, l->trial.machine->list.count); tensor++) {
        for (int context = 1; context <= (only_tensor ? 1 : l->cards / tensor); context++) {
            int rest = only_tensor ? 1 : l->cards / (tensor * context);
            for (int pipeline = 1; pipeline <= MIN(rest, MAX_PIPELINE); pipeline++)
                for (int runs = 1; runs <= MIN(2, pipeline) && rest % pipeline == 0; runs++)
                    add_copies(l, (Parallel){1, tensor, pipeline, context, runs, .expert = 1});
        }
    }
}

/* Of equally fast ones, that with the fewest ranks. The rest only makes the order certain. */
static int by_speed(const void *first, const void *second)
{
    const Option *a = first, *b = second;
    if (a->seconds != b->seconds)
        return a->seconds < b->seconds ? -1 : 1;
    int more = parallel_ranks(a->layout) * a->replicas - parallel_ranks(b->layout) * b->replicas;
    return more ? more : memcmp(&a->layout, &b->layout, sizeof a->layout);
}

/* Less than its state takes, so that most options need not be measured. */
static double least_bytes(const Plan *trial, Role role, const Option *option)
{
    const Footprint *m = &trial->actors[role].memory;
    Parallel p = option->layout;
    double among = p.data * p.context, element = element_bytes(trial, role);
    double bytes = (double)m->parameters * element / (p.zero == 3 ? among : 1);
    if (role_trains(role, trial->purpose)) {
        bool has_moments = role_trainer(&trial->config, role)->optimizer.name == OPTIMIZER_ADAMW &&
                           option->offload != OFFLOAD_OPTIMIZER;
        double floats = 1 / (p.zero >= 2 ? among : 1) +
                        ((element < 4) + 2 * has_moments) / (p.zero ? among : 1);
        bytes += (double)m->unfrozen * floats * sizeof(float);
    }
    return bytes / (p.tensor * p.pipeline);
}

/* The first stage has the most passes in flight, and the last has the head. False if not even its
 * state fits. */
static bool measure(Listing *l, Option *option, size_t budget)
{
    int last = parallel_ranks(option->layout) - 1, ends = option->layout.pipeline > 1 ? 2 : 1;
    try_on(&l->trial, l->role, option);
    for (int end = 0; end < ends; end++) {
        Footprint m;
        Error ignored;
        if (footprint_measure(&l->trial, l->role, (SeatKind){.apart = true, .rank = end ? last : 0},
                              &m, &ignored) ||
            m.state + m.process > budget)
            return false;
        option->bytes = MAX(option->bytes, m.state + m.working + m.published + m.process);
    }
    return true;
}

Options options_for(const Plan *plan, Role role)
{
    Listing listing = {*plan, role, MIN(machine_usable_cards(plan->machine), MAX_RANKS)},
            *l = &listing;
    size_t budget = machine_gpu_budget(plan->machine, machine_first_gpu(plan->machine)), kept = 0;
    add_splits(l);
    Option *items = l->options.items;
    if (!items)
        return l->options;
    qsort(items, l->options.n, sizeof *items, by_speed);
    double wanted = INFINITY;
    for (Option *option = items; option < items + l->options.n; option++) {
        if (least_bytes(plan, role, option) > fmin(wanted, (double)budget) ||
            !measure(l, option, budget) || (double)option->bytes > wanted)
            continue;
        wanted = (double)option->bytes * (1 - LEAST_SAVING);
        items[kept++] = *option;
    }
    l->options.n = kept;
    return l->options;
}
