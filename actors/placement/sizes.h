/* The bounds within which `auto` sizes a role's micro-batches and the generator's cache. */
#pragma once

#include "actors/placement/plan.h"

enum { MAX_CACHE_TOKENS = 1000000000 };

int least_micro_batch(const Plan *plan, Role role);     /* A smaller one saves nothing. */
int efficient_micro_batch(const Plan *plan, Role role); /* A smaller one costs speed. */
int pipelined_tokens(const Plan *plan, Role role); /* With more, too few keep a pipeline busy. */
int sequences_a_replica(const Plan *plan); /* That a generator decodes at once, if all take part. */
