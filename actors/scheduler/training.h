/* The loop of every algorithm: steps, evaluations and checkpoints, and going back to a checkpoint
 * when a trainer is lost. */
#pragma once

#include "actors/scheduler/checkpointer.h"
#include "actors/scheduler/folder/resume.h"

/* Set the first four; the rest starts as zero. */
typedef struct {
    Run *run;
    const Algorithm *algorithm;
    RunFolder *folder;
    ResumePoint origin;

    /* A custom algorithm may set these before its first step. */
    Status (*evaluate)(void *context, FILE *answers, Error *err); /* For evaluate_policy. */
    void *context;
    KeptState kept;

    DataOrder order;
    Progress progress; /* As of the latest checkpoint, but for `best` and the two flags. */
    TrainerStart start;
    Lookahead lookahead;
    Checkpointer checkpointer;
    bool is_in_step;
    Rollout rollout; /* That step's. */
    double step_began;
    bool is_updating; /* The models are between two steps. */
    struct {
        int64_t metrics, samples, answers;
    } written; /* The last step in each file. A replay writes nothing twice. */
    double step_seconds;
    int64_t steps_timed;
} Training;

/* Takes up the origin's state. Needs no actors. */
Status training_open(Training *training, Error *err);
bool training_is_done(const Training *training); /* Already at the origin. */
/* Starts the trainers at the origin. */
Status training_start(Training *training, Error *err);
/* Ends the step in progress, whose outcome is `learnt` and *err, and does all that is due until the
 * next has its rollout. After a lost trainer that is an earlier step. At the end of the run, none
 * is in progress. */
Status training_next(Training *training, Status learnt, Error *err);
/* Stops the run before the step in progress, which must have changed no model. */
Status training_drop_step(Training *training, Error *err);
void training_close(Training *training); /* Before the cluster goes. */
