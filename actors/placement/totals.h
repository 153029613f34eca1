/* What all the actors of a plan take of a card, or of a node's host memory. */
#pragma once

#include "actors/placement/seat.h"

size_t plan_gpu_resident(const Plan *plan, int card); /* What never leaves it. */
size_t plan_gpu_peak(const Plan *plan, int card);     /* The least that it must have. */
size_t plan_host_peak(const Plan *plan, int node);
/* Pages that a run never touches cost nothing, but these it does touch. */
size_t plan_host_certain(const Plan *plan, int node);
int plan_fullest_node(const Plan *plan, size_t (*bytes)(const Plan *, int node));
bool plan_fits_hosts(const Plan *plan); /* With what is certain; an imagined host has any memory. */
int plan_overfull_card(const Plan *plan); /* The one that lacks the most, or HOST if all fit. */

size_t plan_peak(const Plan *plan, int place);
size_t plan_budget(const Plan *plan, int place);

typedef struct {
    char text[32];
} PlaceName;

/* "GPU 3" and "the host", or with several nodes "GPU 1:3" and "node 1". */
PlaceName place_name(const Plan *plan, int place);
