/* How long a plan's step may take, and what its ranks send meanwhile. */
#pragma once

#include "actors/placement/pass_cost.h"

typedef struct {
    Cost roles[N_ROLES];
    double sync;    /* Seconds from the policy's weights to the generators'. */
    double relayed; /* Bytes of them that pass through the scheduler. */
    double offload; /* Seconds that idle roles take to leave their GPUs and come back. */
    double seconds; /* Of the whole, without evaluations, checkpoints and outside rewards. */
} Estimate;

Estimate plan_estimate(const Plan *plan);
bool role_is_in_step(const Plan *plan, Role role); /* With a model. */
double role_seconds(const Plan *plan, Role role);  /* Of its own work. */
