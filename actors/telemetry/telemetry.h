/* Copies of the run's record: W&B, TensorBoard and report.html. They are made on other threads,
 * from the files in the run folder, so they cost a step no time and cannot fail it. */
#pragma once

#include "actors/config/config.h"

typedef struct Telemetry Telemetry;

/* Checks the settings, and touches neither the run folder nor the network. Call it before the
 * folder is opened. */
Status telemetry_create(Telemetry **out, const Config *config, Error *err);
Status telemetry_check(const Config *config, Error *err); /* That alone. */
/* `step` is the last whose row in metrics.jsonl stands from an earlier start, or -1. */
void telemetry_resume(Telemetry *telemetry, int64_t step);
/* Call once the run folder is open and the actors are launched: the threads read the
 * environment. */
void telemetry_start(Telemetry *telemetry, int64_t parameters);
/* Copies the rest, reports how the run ended, and frees `telemetry`. Accepts NULL. */
void telemetry_finish(Telemetry *telemetry, Status status, const Error *cause);

/* What telemetry keeps in a checkpoint, and takes from the one that a run starts from. */
Status telemetry_stamp(const char *run_folder, const char *checkpoint, Error *err);
void telemetry_inherit(const char *run_folder, const char *checkpoint, bool is_fork);
