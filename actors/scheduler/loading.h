/* Starts the actors of a plan and waits until each holds its model. */
#pragma once

#include "actors/placement/plan.h"
#include "actors/scheduler/run.h"

/* Creates run->cluster; `log_folder` is as in cluster_create. */
Status load_actors(Run *run, const Plan *plan, const char *log_folder, Error *err);
