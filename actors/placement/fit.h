/* The search for GPUs, sizes and offload under which a plan fits. */
#pragma once

#include "actors/placement/plan.h"

enum { MAX_CACHE_TOKENS = 1000000000 };

/* Takes a plan whose devices are settled and whose sizes are at their largest, changes only what
 * was left to `auto`, and measures every actor. If nothing fits, it leaves the nearest miss.
 */
Status fit_plan(Plan *plan, Error *err);
Status fit_measure(Plan *plan, Error *err); /* Again, after a change to its settings. */
/* Below this, a smaller micro-batch saves nothing. */
int least_micro_batch(const Plan *plan, Role role);
/* Above this, a pipeline has too few micro-batches to keep busy. */
int pipelined_tokens(const Plan *plan, Role role);
int efficient_micro_batch(const Plan *plan, Role role); /* The least that costs little speed. */
int sequences_a_replica(
    const Plan *plan); /* That a generator decodes at once, when all share a step. */
