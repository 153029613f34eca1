/* The settings that would lower the memory which a plan takes of a card or a host. */
#pragma once

#include "actors/placement/plan.h"

/* A line for each remedy that helps, with the memory that the place would then need. */
void list_remedies(const Plan *plan, int place, Text *out);
