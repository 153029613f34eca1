/* The memory that a run is certain to need, known from the models' shapes. */
#pragma once

#include "actors/scheduler/inputs.h"

/* Refuses a run whose weights, gradients and optimizer state alone exceed this machine's memory. */
Status footprint_check(const RunInputs *inputs, const Config *config, Error *err);
/* The actors' plans are for the worst case, which a run may never meet. */
void footprint_warn_of_plan(double planned_bytes);
