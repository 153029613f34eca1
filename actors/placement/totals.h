/* What all the actors of a plan take of a GPU, or of the host. */
#pragma once

#include "actors/placement/seat.h"

size_t plan_gpu_resident(const Plan *plan, int gpu); /* What never leaves the card. */
size_t plan_gpu_peak(const Plan *plan, int gpu);     /* The least that the card must have. */
size_t plan_host_peak(const Plan *plan);
/* Pages that a run never touches cost nothing, but these it does touch. */
size_t plan_host_certain(const Plan *plan);

/* A place is a GPU or HOST. */
size_t plan_peak(const Plan *plan, int place);
size_t plan_budget(const Plan *plan, int place);
