/* The critic's values, and the loss that it learns them by. */
#pragma once

#include "actors/scheduler/run.h"

Loss critic_loss(const Run *run, const Batch *batch);
/* Fills VALUE. The samples to be trained on must have their TOKEN_REWARD. */
Status take_values(Run *run, Batch *batch, Error *err);
