/* Losses of a sample's few outputs against its targets, as transformers' classifiers define them.
 */
#pragma once

#include "protocol/batch.h"
#include "protocol/loss.h"

enum { SENTENCE_ORDERS = 2 };

/* Checks that each sample has the targets that the loss reads, for a head of `labels` outputs. */
Status targets_check(const Loss *loss, const Batch *batch, int labels, Error *err);

/* These add to *stats, and replace the outputs with their gradients. */
void label_loss(const Loss *loss, const Sample *sample, float *outputs, int labels,
                LossStats *stats);
void order_loss(const Loss *loss, const Sample *sample, float logits[SENTENCE_ORDERS],
                LossStats *stats);
