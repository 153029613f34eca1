/* A run's reward sources. Services and workers are asked from here, on threads. */
#pragma once

#include "actors/inputs/inputs.h"

typedef struct Scoring Scoring;

/* Starts the workers, and tries each outside source on the first row. Config and inputs must
 * outlive it; destroy *out even after a failure. */
Status scoring_open(Scoring **out, const Config *config, const RunInputs *inputs, Error *err);
void scoring_destroy(Scoring *scoring); /* Accepts NULL. */
Status scoring_log_to(Scoring *scoring, const char *run_folder, Error *err);
/* From here on answers are journalled, and replayed from `first_step`. No sheet may be open. */
Status scoring_replay_from(Scoring *scoring, const char *run_folder, int64_t first_step,
                           Error *err);
/* While it is interrupted, sheets fail instead of waiting for answers. */
void scoring_interrupt(Scoring *scoring, bool interrupted);
bool scoring_asks_outside(const Scoring *scoring);
/* Whether a sheet failed because of the sources, which leaves the models fit to save. */
bool scoring_gave_up(const Scoring *scoring);
