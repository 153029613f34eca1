/* Gathers each source's answers for one rollout, and adds them up. Several may be open at once,
 * each used by one thread. */
#pragma once

#include "actors/scheduler/scoring.h"
#include "actors/steps/rollout.h"
#include "actors/telemetry/metrics.h"

typedef struct Scoresheet Scoresheet;

/* Each row's samples are neighbours, and have ids that count from 0. */
Scoresheet *scoresheet_open(Scoring *scoring, Rollout *rollout, int64_t n_steps);
/* Answers that are still owed get journalled when they come. Accepts NULL. */
void scoresheet_close(Scoresheet *sheet);

/* A sample's id and reply. Ignores a repeat. A source is asked in batches of neighbours, each as
 * soon as it is whole, so timing does not decide what is scored together. */
void scoresheet_offer(Scoresheet *sheet, const Sample *finished);
void scoresheet_offer_rest(Scoresheet *sheet);
/* Whether the rollout holds another reply than was offered: a generator was lost midway, and one on
 * another model of card drew its chunk again. */
bool scoresheet_is_outdated(const Scoresheet *sheet);
/* The `score` of the rollout's samples with these ids is that of this source for now. */
void scoresheet_take(Scoresheet *sheet, int source, const Batch *scored);
/* Waits for the outside sources. Gives each sample its score, or else leaves it out. */
Status scoresheet_finish(Scoresheet *sheet, Metrics *metrics, Error *err);
