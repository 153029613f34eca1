/* What one step asks of each role, for rows of the data's mean length and replies that all reach
 * their limit. */
#pragma once

#include "actors/placement/plan.h"

typedef struct {
    double samples;
    double prompt, reply; /* Tokens of each sample. */
    double tokens;        /* That go through the blocks; a shared prompt does so once. */
    double requests;      /* That they come in: a trainer's minibatches, or else 1. */
} Workload;

Workload workload_of(const Plan *plan, Role role); /* Of one pass over the step's samples. */
