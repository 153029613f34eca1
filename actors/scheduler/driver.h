/* The scheduler: sets a run up, and takes it down. */
#pragma once

#include "actors/scheduler/training.h"

/* Starts or resumes a run, and trains it to its end. SIGINT or SIGTERM ends it after the current
 * step, with the model saved; a second one ends it at once. */
Status drive_run(const Config *config, Error *err);
/* The run's evaluation alone, which writes no file. The caller owns *metrics. */
Status drive_evaluation(const Config *config, json_t **metrics, Error *err);

/* The parts of drive_run, for a caller that takes the steps itself, with training_next. */
typedef struct Driver Driver;

Driver *driver_create(const Config *config);
/* Reads the data, opens the run folder and, unless the run has ended already, starts the actors. */
Status driver_start(Driver *driver, Error *err);
bool driver_has_steps(const Driver *driver);
Training *driver_training(Driver *driver);
void driver_start_telemetry(Driver *driver); /* Once, if it has steps. */
/* Ends the actors and frees the driver. `status` and *err say how the run went. */
Status driver_finish(Driver *driver, Status status, Error *err);
