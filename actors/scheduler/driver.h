/* The scheduler: one loop for every algorithm. */
#pragma once

#include "actors/config/config.h"

/* Starts the actors, trains, evaluates and saves. SIGINT or SIGTERM ends the run after the current
 * step, with the model saved; a second one ends it at once. */
Status drive_run(const Config *config, Error *err);
