/* The memory of one process of a run. */
#pragma once

#include "actors/placement/plan.h"

/* Code, libraries, sockets and the messages in flight. */
enum { PROCESS_BYTES = 16 << 20 };

/* Of one kind of seat, by reserving as it will on a device that only counts. */
Status footprint_measure(const Plan *plan, Role role, SeatKind kind, Footprint *out, Error *err);
size_t footprint_of_scheduler(const RunInputs *inputs);
