/* The ways in which one role could be spread over all of a machine's GPUs. */
#pragma once

#include "actors/placement/plan.h"

typedef struct {
    Parallel layout;
    int replicas;
    bool recompute;
    Offload offload;
    double seconds; /* Of its part of a step. */
    size_t bytes;   /* Of its largest rank, with micro-batches of an efficient size. */
} Option;

typedef struct {
    Option *items;
    size_t n, capacity;
} Options;

/* From the fastest to the smallest; each takes less memory than the one before. Free the items. */
Options options_for(const Plan *plan, Role role);
void option_apply(const Option *option, Role role, Config *config); /* With `devices` on auto. */
