/* Beam search, as transformers does it. Each beam is a sequence with a draft of its own. No device.
 */
#pragma once

#include "engines/generate/candidates.h"
#include "engines/generate/replies.h"
#include "engines/generate/sequences.h"

typedef struct {
    const Stopping *stopping;
    int size;      /* The beams of one search. */
    Batch *batch;  /* A sample holds the best ended reply of its search. */
    Batch drafts;  /* `size` for each sample, whose prompt they borrow. */
    float *totals; /* Each draft's log-probability; minus infinity if its beam is empty. */
    float *ended;  /* Each search's `size` best scores of ended replies, best first. */
} Beams;

Beams beams_create(Batch *batch, const Stopping *stopping);
void beams_destroy(Beams *beams);

/* How many of each beam's likeliest tokens a step needs. */
int beams_candidates(const Beams *beams);
/* Extends by one token the search whose beams run from sequence `first` on, given `per_beam`
 * candidates for each. Returns its sample if that ends it, and otherwise NULL. */
Sample *beams_step(Beams *beams, Sequences *sequences, int first, const Candidate *candidates,
                   int per_beam);
