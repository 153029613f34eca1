/* Where each rank of a plan sits, whose frozen base it maps, and the memory that it takes. A role's
 * seats are numbered through its first replica's ranks, then the next one's. */
#pragma once

#include "actors/placement/plan.h"

/* A place is a card, or the host memory of a node. HOST is that of node 0, and also means no card.
 */
enum { HOST = -1, NOWHERE = HOST - MAX_NODES };

static inline int host_of(int node)
{
    return HOST - node;
}

Placement *plan_placement(Plan *plan, Role role);
Parallel plan_layout(const Plan *plan, Role role);
int plan_seats(const Plan *plan, Role role);
int plan_card(const Plan *plan, Role role); /* Of the first seat. */
int seat_card(const Plan *plan, Role role, int seat);
int seat_node(const Plan *plan, Role role, int seat);  /* -1 if the user chooses it. */
int seat_place(const Plan *plan, Role role, int seat); /* NOWHERE if the user chooses it. */
int seats_on(const Plan *plan, Role role, int place);
bool roles_meet(const Plan *plan, Role a, Role b); /* In any place. */
bool plan_sleeps(const Plan *plan, Role role);

/* Decides who lends a base, once the replicas have their devices. A live run keeps that choice. */
void plan_choose_lenders(Plan *plan);
Role seat_lender(const Plan *plan, Role role, int seat); /* N_ROLES if it borrows nothing. */
SeatKind seat_kind(const Plan *plan, Role role, int seat);
int seat_kind_index(const Plan *plan, Role role, SeatKind kind); /* In ActorPlan.kinds. */

Footprint seat_memory(const Plan *plan, Role role, int seat);
size_t seat_bytes(const Plan *plan, Role role, int seat);      /* On its device, while awake. */
size_t seat_room(const Plan *plan, Role role, int seat);       /* What it gives up in sleep. */
size_t seat_host_bytes(const Plan *plan, Role role, int seat); /* Beside a GPU, with its sleep. */
size_t largest_room_on(const Plan *plan, Role role, int card); /* Of one replica. */
/* The role's seat with the most bytes in that place, or -1. */
int largest_seat_on(const Plan *plan, Role role, int place);
int largest_seat(const Plan *plan, Role role);
