/* The scheduler: one loop for every algorithm. */
#pragma once

#include "actors/config/config.h"
#include "base/json.h"

/* Starts the actors, trains, evaluates and saves. SIGINT or SIGTERM ends the run after the current
 * step, with the model saved; a second one ends it at once. */
Status drive_run(const Config *config, Error *err);
/* The run's evaluation alone, which writes no file. The caller owns *metrics. */
Status drive_evaluation(const Config *config, json_t **metrics, Error *err);
