/* The search for GPUs, sizes and offload under which a plan fits. */
#pragma once

#include "actors/placement/plan.h"

/* Takes a plan whose devices are settled and whose sizes are at their largest, changes only what
 * was left to `auto`, and measures every actor. If nothing fits, it leaves the nearest miss.
 */
Status fit_plan(Plan *plan, Error *err);
