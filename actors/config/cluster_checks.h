/* Whether the keys of devices, replicas, listening and resuming make sense. */
#pragma once

#include "actors/config/conflict.h"

Status check_cluster(const Context *context, Config *config);
Status check_one_gpu(const Context *context, const Placement *placement);
