/* The choice of GPUs for the roles that name none. */
#pragma once

#include "actors/placement/seat.h"

typedef enum {
    GENERATOR_ALONE, /* The others keep off its cards. */
    OTHERS_AWAY,     /* The generator is beside the policy, and the others keep off that card. */
    GENERATOR_AWAY,  /* All keep off the policy's card. */
    OTHERS_ANYWHERE, /* The generator is beside the policy, and the others may be. */
    N_ARRANGEMENTS
} Arrangement;

/* Lists for each role the cards of its replicas, then those that further replicas would take. With
 * `spill`, replicas take the cards that they keep off before two of them share one. A tensor group
 * gets neighbours within a node where it can. */
void assign_cards(Plan *plan, Arrangement arrangement, bool spill);
