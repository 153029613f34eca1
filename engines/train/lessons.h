/* The two sides of distillation, at the head. `own` is the head's share of the micro-batch's
 * outputs. */
#pragma once

#include "engines/tensor/soft_targets.h"
#include "engines/train/outputs.h"

void give_lesson(Outputs *outputs, Head *head, Share own); /* Into outputs->taught. */
void take_lesson(Outputs *outputs, Head *head, Share own); /* Applies LOSS_DISTILL. */

/* A teacher's results for a whole batch, a row for each trained token. They start as zeros. */
Distributions taught_create(Teaching teaching, size_t rows);
void taught_merge(const Group *ranks, Distributions taught, Teaching teaching, size_t rows);
void taught_hand_out(Distributions taught, Teaching teaching, Batch *batch); /* Copies. */
void taught_free(Distributions taught);
