/* What the public header's handles hold. They are thin: the work is scheduler/run.h's verbs. */
#pragma once

#include "actors/scheduler/run.h"
#include "include/troupe.h"

typedef struct {
    troupe_sequence view; /* First, so that a view leads to its entry. */
    troupe_batch *batch;
    int index;
    double drawn_at; /* The temperature of its sampler_logprobs. */
} Entry;

struct troupe_batch {
    troupe_run *run;
    Rollout rollout; /* A row for each sample, with what a reward reads. */
    Entry **entries;
    size_t entries_capacity, rows_capacity;
    Sampling sampling; /* Borrows the config's lists. */
    Scoresheet *sheet; /* Between sampling and scoring. */
    bool is_sampled;
    troupe_batch *next;
};

/* How far a trainer's next update has come. */
typedef enum { GRADIENT_NONE, GRADIENT_OF_NOTHING, GRADIENT_ADDED } GradientState;

struct troupe_run {
    Run *run;
    struct Session *session; /* NULL for a built-in algorithm. */
    Status status;           /* The failure that sticks. */
    Error err;

    /* Of the step or evaluation in progress. */
    Rollout *rollout; /* NULL between steps. */
    troupe_batch *batches;
    uint64_t n_keys;
    GradientState gradients[N_ROLES];
    bool has_changed_models;
    bool is_in_loss; /* The caller's. */
};

/* step.c */
/* Gives the status to the caller, and its message to troupe_error. */
troupe_status report(Status status, const Error *err);
/* The same for a call that wrote its error to handle->err. A failure sticks. */
troupe_status settle(troupe_run *handle, Status status, const char *call);
/* The same for a call whose handle is NULL or has failed. */
troupe_status refuse(const troupe_run *handle, const char *call);
/* Whether a call that belongs in a step may go ahead. Any failure has been reported. */
bool admit(troupe_run *handle, const char *call);
void step_open(troupe_run *handle, Rollout *rollout);
/* Leaves the step's main batch in its rollout, for the logs, and frees the others. */
Status step_close(troupe_run *handle, Error *err);

/* A public call's body. `work` is done if the handle allows it, and writes to the handle's err. */
#define IN_STEP(handle, work) \
    (admit(handle, __func__) ? settle(handle, work, __func__) : refuse(handle, __func__))
#define IN_RUN(handle, work) \
    ((handle) && !(handle)->status ? settle(handle, work, __func__) : refuse(handle, __func__))
#define ON_BATCH(batch, work) ((batch) ? IN_STEP((batch)->run, work) : refuse(NULL, __func__))

/* batches.c */
/* Takes the sample and the row. `source` numbers the step's row that they come from, or is -1. */
Entry *batch_take(troupe_batch *batch, Sample sample, Row row, int source);
void batch_refresh(troupe_batch *batch);              /* Points the views at the samples' arrays. */
void batch_spell_out(troupe_batch *batch, int index); /* Decodes the texts that it lacks. */
void batch_close_sheet(troupe_batch *batch);
void batch_destroy(troupe_batch *batch);
uint64_t next_key(troupe_run *handle);
Row row_for_reward(const Row *row);

static inline Text copy_of_text(const Text *text)
{
    return text->data ? text_from(text->data, text->length) : (Text){0};
}
