/* Writes a checkpoint while the run goes on. The trainers write their files before their next
 * request, and a thread then makes the whole durable. */
#pragma once

#include "actors/scheduler/folder/run_folder.h"
#include "actors/scheduler/kept_state.h"
#include "actors/scheduler/lookahead.h"
#include "actors/scheduler/progress.h"
#include "base/thread.h"

/* Set the first three; the rest starts as zero. */
typedef struct {
    const Run *run;
    const RunFolder *folder;
    const KeptState *kept;

    int64_t step;
    bool is_last;
    bool is_asked_for; /* At the end of this step, whatever the intervals. */
    Path partial;
    double began; /* When the latest did, or else the training. */
    Agenda agendas[N_ROLES];
    Text listings[N_ROLES]; /* Of the files that were written on other hosts. */
    Thread thread;
    Status status;
    Error err;
} Checkpointer;

bool checkpoint_is_due(const Checkpointer *checkpointer);
/* The lookahead must be settled. Unless it `is_last`, a failure is only a warning. */
void checkpointer_begin(Checkpointer *checkpointer, const Progress *progress,
                        const Lookahead *lookahead, bool is_last);
/* Waits for the latest, and says how it went. */
Status checkpointer_finish(Checkpointer *checkpointer, Error *err);
