/* Whether a plan can run, and what to change if not. */
#pragma once

#include "actors/placement/proposal.h"

/* Refuses a plan that overfills a GPU, or whose certain part overfills this host. Warns of one
 * whose worst case overfills the host, since a run may never meet that. */
Status plan_verdict(const Plan *plan, Error *err);
/* The same, which also gives the layouts that a refusal proposes. */
Status plan_judge(const Plan *plan, Proposal *out, Error *err);
