/* The memory of one process of a run. */
#pragma once

#include "actors/placement/plan.h"

/* Code, libraries, sockets and the messages in flight. */
enum { PROCESS_BYTES = 16 << 20 };

/* Fills plan->actors[role].memory, by reserving as the actor will on a device that only counts. */
Status footprint_measure(Plan *plan, Role role, Error *err);
size_t footprint_of_scheduler(const RunInputs *inputs);
