/* The search for GPUs, sizes and offload under which a plan fits. */
#pragma once

#include "actors/placement/plan.h"

/* Takes a plan whose devices are settled and whose sizes are at their largest, changes only what
 * `asked` leaves to `auto`, and measures every actor. If nothing fits, it leaves the nearest miss.
 */
Status fit_plan(Plan *plan, const Config *asked, Error *err);
Status fit_measure(Plan *plan, Error *err); /* Again, after a change to its settings. */
/* Below this, a smaller micro-batch saves nothing. */
int least_micro_batch(const Plan *plan, Role role);
