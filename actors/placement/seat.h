/* Where each replica of a plan sits, whose frozen base it maps, and the memory that it takes. */
#pragma once

#include "actors/placement/plan.h"

enum { HOST = -1 }; /* In place of a GPU. */

Placement *plan_placement(Plan *plan, Role role);
int plan_gpu(const Plan *plan, Role role); /* Of replica 0. */
int seat_gpu(const Plan *plan, Role role, int replica);
int seats_on(const Plan *plan, Role role, int gpu);
bool plan_sleeps(const Plan *plan, Role role);

bool plan_may_share_base(const Plan *plan, Role role);
/* Decides who lends a base, once the replicas have their devices. A live run keeps that choice. */
void plan_choose_lenders(Plan *plan);
Role seat_lender(const Plan *plan, Role role, int replica); /* N_ROLES if it borrows nothing. */
SeatKind seat_kind(const Plan *plan, Role role, int replica);

Footprint seat_memory(const Plan *plan, Role role, int replica);
size_t seat_bytes(const Plan *plan, Role role, int replica); /* On its device, while awake. */
size_t seat_room(const Plan *plan, Role role, int replica);  /* What it gives up in sleep. */
size_t seat_host_bytes(const Plan *plan, Role role,
                       int replica); /* Beside a GPU, with its sleep. */
size_t largest_room_on(const Plan *plan, Role role, int gpu);
/* The role's replica with the most bytes on that GPU, or -1. */
int largest_seat_on(const Plan *plan, Role role, int gpu);
