/* A run in progress, and the verbs that algorithms are written in. A submit returns at once; its
 * results are in place after the next wait. */
#pragma once

#include "actors/cluster/cluster.h"
#include "actors/inputs/inputs.h"
#include "actors/scheduler/scoresheet.h"
#include "actors/steps/schedule.h"
#include "actors/telemetry/metrics.h"

typedef enum { PHASE_GENERATE, PHASE_SCORE, PHASE_UPDATE, PHASE_SYNC, N_PHASES } Phase;

/* A trainer's updates in the current step. */
typedef struct {
    int updates, skipped;
    LossStats stats; /* Sums, but the gap is the largest. */
    LossStats mixed; /* Of the loss on data.lm. */
    double grad_norm;
    double loss_scale; /* After the last one; 0 unless the precision is fp16. */
    bool has_gradient; /* Of its next update's loss. */
} Updates;

/* The log-probabilities of a pair's replies. */
typedef struct {
    bool known;
    double totals[2];
} ReferenceTotals;

/* Each rollout is collected on a thread of its own, with a copy that shares the first part. */
struct Run {
    const Config *config;
    RunInputs inputs;
    Cluster *cluster;
    Scoring *scoring;
    ReferenceTotals *reference_totals[2]; /* For each training row, and each held-out one. */
    int64_t n_steps;
    bool trainers_take_turns; /* On a GPU, or on the cores. */

    int64_t step;
    double kl_coef;
    DataOrder lm_order;        /* Of data.lm, by update. */
    int64_t versions[N_ROLES]; /* Counting the updates submitted. The generator's is published. */
    bool has_published;
    int skipped_in_a_row[N_ROLES];
    struct {
        bool truncated, empty, all_left_out;
    } warned;

    /* Of the current step. */
    Agenda agenda;
    Scoresheet *sheet;
    Metrics metrics;
    Updates updates[N_ROLES];
    double seconds[N_PHASES];
};

/* Draws with the rollout's version of the weights, which must still be published.
 * Services and workers begin on each reply as it ends. */
void submit_generate(Run *run, Rollout *rollout, const Sampling *sampling);
void submit_score(Run *run, Rollout *rollout);
void submit_logprobs(Run *run, Role role, Batch *batch, double temperature, Column column);
void submit_values(Run *run, Batch *batch);
/* In the same pass as the loss of the critic's next update, which must be on this batch. */
void submit_values_with_gradient(Run *run, Batch *batch, Loss loss);
/* The loss alone; adds to *stats. */
void submit_loss(Run *run, Role role, const Batch *batch, Loss loss, LossStats *stats);
/* Also adds its gradient to that of the role's next update. */
void submit_gradient(Run *run, Role role, const Batch *batch, Loss loss, LossStats *stats);
/* The loss, its gradient and an optimizer step; adds to run->updates. `ends_step` marks the role's
 * last. */
void submit_update(Run *run, Role role, const Batch *batch, Loss loss, bool ends_step);
void submit_step(Run *run, Role role, bool ends_step); /* That step alone. */
Status wait_for_all(Run *run, Error *err);             /* Untimed. */
Status wait_for(Run *run, Phase phase, Error *err);
/* Also for the outside sources. A sample that gets no score is left out. */
Status wait_for_scores(Run *run, Error *err);

/* Makes the policy's weights the generator's, unless they are already. */
Status publish_weights(Run *run, Error *err);
