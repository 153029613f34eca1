/* Whether a plan can run, and what to change if not. */
#pragma once

#include "actors/placement/plan.h"

/* Refuses a plan that overfills a GPU, or whose certain part overfills this host. Warns of one
 * whose worst case overfills the host, since a run may never meet that. */
Status plan_verdict(const Plan *plan, Error *err);
