/* A plan as users see it. */
#pragma once

#include "actors/placement/plan.h"
#include "base/json.h"

Text plan_table(const Plan *plan); /* Lines, with no newline after the last. */
/* Adds actors, gpus, nodes and host, the fullest node, to `object`. */
void json_add_plan(json_t *object, const Plan *plan);
