#include "actors/placement/sizes.h"

#include "actors/placement/seat.h"
#include "actors/placement/workload.h"

enum { EFFICIENT_TOKENS = 2048, MICRO_BATCHES_A_STAGE = 4, MAX_MICRO_BATCH = 1 << 24 };

int least_micro_batch(const Plan *plan, Role role)
{
    const ActorPlan *actor = &plan->actors[role];
    return role == GENERATOR ? plan->config.generator.max_sequences
                             : actor->unit_samples * actor->max_length;
}

int pipelined_tokens(const Plan *plan, Role role)
{
    Parallel layout = plan_layout(plan, role);
    if (layout.pipeline == 1)
        return MAX_MICRO_BATCH;
    Workload work = workload_of(plan, role);
    double tokens =
        work.tokens / work.requests / layout.data / layout.pipeline / MICRO_BATCHES_A_STAGE;
    return MAX(least_micro_batch(plan, role), (int)MIN(tokens, MAX_MICRO_BATCH));
}

int efficient_micro_batch(const Plan *plan, Role role)
{
    Parallel layout = plan_layout(plan, role);
    return role == GENERATOR ? EFFICIENT_TOKENS : EFFICIENT_TOKENS * layout.tensor * layout.context;
}

int sequences_a_replica(const Plan *plan)
{
    int replicas = plan_replicas(plan, GENERATOR), most = plan->config.generator.max_sequences;
    return replicas < 2 ? most
                        : MIN(most, CEIL_DIV((int)workload_of(plan, GENERATOR).samples, replicas));
}
