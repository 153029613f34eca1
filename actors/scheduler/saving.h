/* The model folders that a run leaves. */
#pragma once

#include "actors/scheduler/run.h"

/* Writes model/ and, if asked for, ema/, critic/ and the adapters. Refuses a policy that no longer
 * gives finite numbers.
 */
Status save_models(Run *run, Error *err);
/* Writes saved/NAME/, and an adapter to saved/NAME.adapter/. */
Status save_named(Run *run, const char *name, Error *err);
/* Replaces best/ with the policy as it is. */
Status save_best(Run *run, Error *err);
