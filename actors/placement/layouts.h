/* Which layouts a role can have. */
#pragma once

#include "actors/placement/seat.h"

bool layout_suits(const Plan *plan, Role role, Parallel layout); /* Its first model. */
/* Refuses one that its models or the GPUs rule out, with the nearest that they allow. */
Status layout_check(const Plan *plan, Role role, Error *err);
Status layout_check_cards(const Plan *plan, Role role,
                          Error *err); /* That no two ranks share one. */
/* Each override that leads from one layout to the other, after a space. */
void layout_append_overrides(Text *out, Role role, Parallel from, Parallel to);
/* As "data 2, tensor 4, zero 1". */
void layout_append_summary(Text *out, Parallel layout);
