#include "actors/placement/pass_cost.h"

#include <math.h>

#include "actors/placement/seat.h"

/* An H100 in 16 bits, joined by NVLink, with a 400 Gb/s port of its own; and one core. */
static const Speeds GPU_SPEEDS = {400e12, 2500e9, 300e9, 40e9},
                    CORE_SPEEDS = {50e9, 10e9, 5e9, 1e9};

enum {
    FP32_SLOWDOWN = 10, /* Without tensor cores. */
    UPDATE_BYTES = 32,  /* Read and written for each parameter: the gradient, master and moments. */
};

Speeds assumed_speeds(const Plan *plan, Role role)
{
    const Placement *p = role_placement(&plan->config, role);
    if (p->device != DEVICE_CUDA) {
        int threads = plan->actors[role].threads ? plan->actors[role].threads : available_cores();
        Speeds speeds = CORE_SPEEDS;
        speeds.flops *= threads;
        speeds.memory *= threads;
        return speeds;
    }
    Speeds stated = plan->machine->speeds;
    double flops = GPU_SPEEDS.flops / (p->precision == PRECISION_FP32 ? FP32_SLOWDOWN : 1);
    return (Speeds){stated.flops ? stated.flops : flops,
                    stated.memory ? stated.memory : GPU_SPEEDS.memory,
                    stated.link ? stated.link : GPU_SPEEDS.link,
                    stated.network ? stated.network : GPU_SPEEDS.network};
}

double element_bytes(const Plan *plan, Role role)
{
    return role_placement(&plan->config, role)->precision == PRECISION_FP32 ? 4 : 2;
}

/* One replica of a role at its work. */
typedef struct {
    Cost *cost;
    const Architecture *shape;
    Parallel layout;
    Speeds speeds;
    int ranks_a_node;
    double element;
    double in_blocks, in_head; /* Parameters. */
    double unchosen;           /* Those in the blocks that a token is not multiplied by. */
    double in_experts;         /* Those in the blocks that are experts'. */
    double blocks;             /* Of the fullest pipeline rank. */
    Workload work;             /* Of the fullest data rank. */
    double micro_batches;
} Job;

static int ranks_a_node(const Plan *plan, Role role)
{
    int count = 0, ranks = plan_ranks(plan, role);
    if (role_placement(&plan->config, role)->device == DEVICE_CUDA && plan_card(plan, role) == HOST)
        return plan->machine->list.count ? plan->machine->list.count : ranks;
    for (int rank = 0; rank < ranks; rank++)
        count += seat_node(plan, role, rank) == seat_node(plan, role, 0);
    return count;
}

/* How many times longer its ranks take, if they outnumber their GPUs or cores. */
static double crowding(const Plan *plan, Role role)
{
    int place = seat_place(plan, role, 0), threads = plan->actors[role].threads;
    if (role_placement(&plan->config, role)->device == DEVICE_CUDA)
        return place > HOST ? MAX(1, seats_on(plan, role, place)) : 1;
    return place == NOWHERE
               ? 1
               : fmax(1, (double)seats_on(plan, role, place) * threads / available_cores());
}

static Job job_of(Cost *cost, const Plan *plan, Role role)
{
    const Architecture *shape = &plan->inputs->shapes[role];
    Job job = {cost,
               shape,
               plan_layout(plan, role),
               assumed_speeds(plan, role),
               ranks_a_node(plan, role),
               element_bytes(plan, role),
               .work = workload_of(plan, role)};
    job.speeds.flops /= crowding(plan, role);
    job.speeds.memory /= crowding(plan, role);
    double embedding = (double)shape->vocabulary * shape->width;
    job.in_head = shape->labels ? 0 : embedding;
    job.in_blocks =
        (double)plan->actors[role].memory.parameters - embedding - (shape->tied ? 0 : job.in_head);
    ExpertShape experts = shape->experts;
    double of_one = 3.0 * shape->width * experts.width * experts.blocks;
    job.in_experts = of_one * experts.count;
    job.unchosen = of_one * (experts.count - experts.chosen);
    job.blocks = ceil((double)shape->blocks / job.layout.pipeline);
    double units = job.work.samples / job.work.requests / plan->actors[role].unit_samples;
    double share = ceil(units / job.layout.data / MAX(1, plan_replicas(plan, role))) / units;
    job.work.samples *= share;
    job.work.tokens *= share;
    double sample = plan->actors[role].unit_samples * job.work.reply + job.work.prompt;
    double tokens = fmax(sample, role_placement(&plan->config, role)->micro_batch_tokens);
    job.micro_batches = job.work.requests * ceil(job.work.tokens / job.work.requests / tokens);
    return job;
}

/* `size` ranks that are `stride` apart. */
typedef struct {
    int size, stride;
} Ring;

static Ring tensor_ring(Parallel p)
{
    return (Ring){p.tensor, 1};
}

static Ring replica_ring(Parallel p)
{
    return (Ring){p.data * p.context, p.tensor};
}

static Ring pipeline_ring(Parallel p)
{
    return (Ring){p.pipeline, p.data * p.context * p.tensor};
}

/* A ring leaves a node through the ports of all its ranks there. */
static void send(const Job *job, TrafficKind kind, Ring ring, double bytes, double calls)
{
    int on_node = MAX(1, job->ranks_a_node / ring.stride);
    double speed = on_node >= ring.size ? job->speeds.link
                                        : fmin(job->speeds.link, on_node * job->speeds.network);
    if (ring.size == 1)
        return;
    job->cost->bytes[kind] += bytes;
    job->cost->talking += bytes / speed + calls * COLLECTIVE_SECONDS;
}

/* All-gathers, reduce-scatters or all-to-alls of `whole` bytes in all. An all-reduce is two. */
static void collect(const Job *job, TrafficKind kind, Ring ring, double whole, double calls)
{
    send(job, kind, ring, whole * (ring.size - 1) / ring.size, calls);
}

static double block_share(const Job *job)
{
    return job->blocks / job->shape->blocks;
}

static double weights_of_rank(const Job *job)
{
    double of_peers = job->in_experts * (1 - 1.0 / parallel_expert_peers(job->layout));
    return ((job->in_blocks - of_peers) * block_share(job) + job->in_head) / job->layout.tensor;
}

/* How many forward passes' worth of each part a job computes. */
typedef struct {
    double blocks, attention, head;
} Effort;

static double compute_seconds(const Job *job, Effort effort)
{
    const Workload *w = &job->work;
    double replies = w->samples * w->reply;
    double pairs = (w->tokens - replies) * w->prompt / 2 + replies * (w->prompt + w->reply / 2);
    double flops =
        effort.blocks * 2 * (job->in_blocks - job->unchosen) * block_share(job) * w->tokens +
        effort.attention * 4 * pairs * job->blocks * job->shape->heads.queries *
            job->shape->heads.width +
        effort.head * 2 * job->in_head * replies;
    return flops / (job->layout.tensor * job->layout.context) / job->speeds.flops;
}

/* Activations move in each forward and backward pass through the blocks. */
static void move_activations(const Job *job, int forward, int backward)
{
    Parallel p = job->layout;
    Heads heads = job->shape->heads;
    double rows = job->work.tokens / p.context, calls = job->micro_batches * job->blocks;
    double stream = rows * job->shape->width * job->element;
    double attended =
        rows * 2 * (heads.queries + heads.keys) * heads.width / p.tensor * job->element;
    int gathers = 4 * forward + 6 * backward, passes = forward + backward,
        hops = (1 + backward) * p.virtual_stages;
    collect(job, TRAFFIC_TENSOR, tensor_ring(p), gathers * job->blocks * stream, gathers * calls);
    collect(job, TRAFFIC_CONTEXT, (Ring){p.context, p.tensor}, passes * job->blocks * attended,
            2 * passes * calls);
    ExpertShape experts = job->shape->experts;
    double copies = (double)experts.chosen / parallel_tensor_groups(p),
           sparse = experts.blocks * block_share(job);
    collect(job, TRAFFIC_TENSOR, (Ring){parallel_expert_peers(p), p.tensor},
            2 * passes * sparse * copies * stream, 3 * passes * job->micro_batches * sparse);
    send(job, TRAFFIC_PIPELINE, pipeline_ring(p), hops * stream / p.tensor,
         hops * job->micro_batches);
}

static void run_passes(const Job *job, Effort effort, int forward, int backward)
{
    Parallel p = job->layout;
    double before = cost_seconds(job->cost), weights = weights_of_rank(job) * job->element;
    job->cost->computing += compute_seconds(job, effort) + (forward + backward) *
                                                               job->micro_batches * weights /
                                                               job->speeds.memory;
    move_activations(job, forward, backward);
    double gathers = p.zero == 3 ? (1 + backward) * job->micro_batches : 0;
    collect(job, TRAFFIC_WEIGHTS, replica_ring(p), gathers * weights, gathers * job->blocks);
    double bubble = (p.pipeline - 1) * job->work.requests / (p.virtual_stages * job->micro_batches);
    job->cost->idling += bubble * (cost_seconds(job->cost) - before);
}

void cost_add_scoring(Cost *cost, const Plan *plan, Role role)
{
    Job job = job_of(cost, plan, role);
    job.work.requests = 1;
    run_passes(&job, (Effort){1, 1, 1}, 1, 0);
}

/* `replicas` train the same `unfrozen` parameters. */
static void update(const Job *job, const TrainerConfig *trainer, double unfrozen, Ring replicas)
{
    Parallel p = job->layout;
    double updates = job->work.requests, own = unfrozen / (p.tensor * p.pipeline);
    double reductions = p.zero == 0 ? 2 * updates : p.zero == 1 ? updates : job->micro_batches;
    collect(job, TRAFFIC_GRADIENTS, replicas, reductions * own * sizeof(float),
            reductions * job->blocks);
    if (p.zero == 1 || p.zero == 2)
        collect(job, TRAFFIC_WEIGHTS, replicas, updates * own * job->element,
                updates * job->blocks);
    double stepped = updates * own / (p.zero ? replicas.size : 1);
    double accumulated = 2 * job->micro_batches * own * sizeof(float);
    job->cost->computing += (stepped * UPDATE_BYTES + accumulated) / job->speeds.memory;
    int on_host = 2 * (trainer->optimizer.name == OPTIMIZER_ADAMW) + (trainer->ema > 0);
    if (trainer->placement.offload == OFFLOAD_OPTIMIZER)
        job->cost->talking += 2 * on_host * stepped * sizeof(float) / HOST_LINK_SPEED;
}

void cost_add_training(Cost *cost, const Plan *plan, Role role)
{
    const TrainerConfig *trainer = role_trainer(&plan->config, role);
    const Footprint *m = &plan->actors[role].memory;
    Job job = job_of(cost, plan, role);
    bool trains_all = m->unfrozen == m->parameters;
    int forward = 1 + trainer->recompute, backward = trains_all ? 2 : 1;
    run_passes(&job, (Effort){forward + backward, forward + 2, 1 + backward}, forward, 1);
    ExpertShape experts = job.shape->experts;
    double balance =
        trainer->balance_coef == FROM_MODEL ? experts.balance_coef : trainer->balance_coef;
    bool is_cut = plan_ranks(plan, role) > 1 || job.micro_batches > job.work.requests;
    if (role == POLICY && experts.count && balance && is_cut) /* A pass counts the choices. */
        run_passes(&job, (Effort){1, 1, 0}, 1, 0);
    Ring replicas = replica_ring(job.layout);
    int peers = parallel_expert_peers(job.layout);
    double spread = peers > 1 && trains_all ? job.in_experts : 0;
    update(&job, trainer, (double)m->unfrozen - spread, replicas);
    if (spread)
        update(&job, trainer, spread / peers,
               (Ring){replicas.size / peers, replicas.stride * peers});
    if (job.shape->tied && trains_all)
        send(&job, TRAFFIC_GRADIENTS, pipeline_ring(job.layout),
             job.work.requests * job.in_head / job.layout.tensor * sizeof(float), 0);
}

/* Each decoding pass reads all the weights, and the keys and values of its replies. */
void cost_add_generating(Cost *cost, const Plan *plan)
{
    Job job = job_of(cost, plan, GENERATOR);
    const Workload *w = &job.work;
    int cache_tokens = plan->config.generator.cache_tokens, tensor = job.layout.tensor;
    double at_once = plan->config.generator.max_sequences;
    if (cache_tokens != AUTO)
        at_once = fmin(at_once, fmax(1, floor(cache_tokens / (w->prompt + w->reply))));
    double passes = ceil(w->samples / at_once) * w->reply, replies = w->samples * w->reply;
    double cached = replies * (w->prompt + w->reply / 2) * job.blocks * 2 * job.shape->heads.keys *
                    job.shape->heads.width / tensor;
    cost->computing += compute_seconds(&job, (Effort){1, 1, 1}) +
                       (passes * weights_of_rank(&job) + cached) * job.element / job.speeds.memory;
    double streams = 4 * job.blocks * w->tokens * job.shape->width * job.element;
    collect(&job, TRAFFIC_TENSOR, tensor_ring(job.layout),
            streams + replies * job.shape->vocabulary * sizeof(float),
            passes * (2 * job.blocks + 1));
}
