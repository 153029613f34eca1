/* Runs micro-batches through this rank's stages, forward and backward, by the timetable. Without
 * pipeline parallelism that is one after another. Every rank makes the same calls. */
#pragma once

#include "engines/models/model.h"

typedef struct Stages Stages;

typedef struct {
    /* Runs model_forward. The last stage goes on to its results and, if the pass records, their
     * gradient. */
    Var *(*forward)(void *context, Pass *pass, int stage, int micro_batch, Var *x);
    int (*rows)(void *context, int micro_batch); /* Of all sequence ranks together. */
    void *context;
    int micro_batches;
    bool backward;
} Work;

/* Takes all the memory that it will need for `worst`, which may run on a shape-only device, and
 * whose micro-batch 0 is the largest. Destroy *out even after a failure. */
Status stages_create(Stages **out, const Model *model, const Work *worst, bool recomputes,
                     Error *err);
void stages_destroy(Stages *); /* Accepts NULL. */
double stages_flops(const Stages *);
void stages_run(Stages *, const Work *work);
