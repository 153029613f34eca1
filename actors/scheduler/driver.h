/* The scheduler: sets a run up, and takes it down. */
#pragma once

#include "actors/config/config.h"
#include "base/json.h"

/* Starts or resumes a run, and trains it to its end. SIGINT or SIGTERM ends it after the current
 * step, with the model saved; a second one ends it at once. */
Status drive_run(const Config *config, Error *err);
/* The run's evaluation alone, which writes no file. The caller owns *metrics. */
Status drive_evaluation(const Config *config, json_t **metrics, Error *err);
