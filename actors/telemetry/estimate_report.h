/* A plan's estimates as users see them. */
#pragma once

#include "actors/placement/plan.h"
#include "base/json.h"

Text estimate_table(const Plan *plan); /* Lines, with no newline after the last. */
json_t *estimate_json(const Plan *plan);
