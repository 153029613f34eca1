/* Gathers each source's answers for a rollout, and adds them up. Services and workers are asked
 * from here, on threads; the reward actor's scores are handed in. */
#pragma once

#include "actors/algorithms/rollout.h"
#include "actors/scheduler/inputs.h"
#include "actors/telemetry/metrics.h"

typedef struct Scoring Scoring;

/* Starts the workers, and tries each outside source on the first row. Config and inputs must
 * outlive it; destroy *out even after a failure. */
Status scoring_open(Scoring **out, const Config *config, const RunInputs *inputs, Error *err);
void scoring_destroy(Scoring *scoring); /* Accepts NULL. */
/* From here on answers are journalled, and replayed from `first_step`, in the run's folder. */
Status scoring_use_folder(Scoring *scoring, const char *folder, int64_t first_step, Error *err);
bool scoring_asks_outside(const Scoring *scoring);

/* Each row's samples are neighbours, and have ids that count from 0. */
void scoring_begin(Scoring *scoring, Rollout *rollout, int64_t n_steps);
/* A sample's id and reply. Ignores a repeat. */
void scoring_offer(Scoring *scoring, const Sample *finished);
void scoring_offer_rest(Scoring *scoring);
/* The samples' `score` is that of this source for now. */
void scoring_take(Scoring *scoring, int source);
/* Waits for the outside sources. Gives each sample its score, or else leaves it out. */
Status scoring_finish(Scoring *scoring, Metrics *metrics, Error *err);
/* Whether that failed because of the sources, which leaves the models fit to save. */
bool scoring_gave_up(const Scoring *scoring);
