/* Layouts for all roles under which a run fits, when its own do not. */
#pragma once

#include "actors/placement/plan.h"

typedef struct {
    Text overrides; /* Each after a space; empty if nothing was found. The caller frees it. */
    double seconds; /* Its estimate for a step. */
} Proposal;

/* Plans each candidate in full, and keeps the fastest that fits. */
Proposal plan_propose(const Plan *plan);
