/* When each rank of a pipeline runs which micro-batch: one forward, one backward (Narayanan et al.
 * 2021), interleaved if it has virtual stages. Stage j lies on rank j % pipeline.
 *
 * A turn's input comes from an earlier tick. So if all ranks send and receive after each tick, they
 * cannot deadlock, even where a send blocks. */
#pragma once

#include "engines/parallel/parallel.h"

typedef struct {
    int stage; /* -1: the rank is idle. */
    int micro_batch;
    bool backward;
} Turn;

/* The caller frees `turns`. */
typedef struct {
    Turn *turns; /* [ticks, pipeline ranks]. */
    int ticks;
} Timetable;

/* The last stage runs each backward right after its forward. */
Timetable timetable_make(Parallel, int micro_batches);
/* The most micro-batches that a stage has run forward and not yet backward. */
int timetable_in_flight(Parallel, int stage);

static inline int stage_count(Parallel layout)
{
    return layout.pipeline * layout.virtual_stages;
}
