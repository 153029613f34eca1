/* Filling in a plan's footprints. A search asks for the same few many times, so they are kept. */
#pragma once

#include "actors/placement/plan.h"

typedef struct Measurement Measurement;

/* Of plans that differ only in cards, sizes and offload. The caller frees `known`. */
typedef struct {
    Measurement *known;
    size_t n_known, capacity;
    Status status; /* Of the first measurement that failed. */
    Error *err;
} Search;

void measure_role(Search *s, Plan *plan, Role role);
void measure_all(Search *s, Plan *plan); /* Also chooses the lenders. */
/* So that a live run can scale without reading a file. A lender may have left by then. */
void measure_for_growth(Search *s, Plan *plan, Role role);
Status measure_again(Plan *plan, Error *err); /* After any change to its settings. */
