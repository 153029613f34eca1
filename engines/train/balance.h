/* The load-balancing loss of a model with experts (Fedus et al. 2022), pooled over its blocks as in
 * transformers: experts x the sum, over the experts, of the share of rows that choose one times its
 * mean probability. The means are over the whole batch, however it is cut. */
#pragma once

#include "engines/train/micro_batch.h"
#include "engines/train/stages.h"

/* Takes the memory that a pass of this many rows needs for it, before model_forward. */
void balance_plan(const Model *model, Pass *pass, int rows);

/* stages_run, with `coef` times that loss added to the gradients. Returns the loss on rank 0, and 0
 * on the others. Without experts or a coefficient it is only stages_run. */
double balance_run(Stages *stages, const Work *work, MicroBatches *micro, double coef);
