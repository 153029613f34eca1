/* Losses: from a model's outputs to their gradients, on the host. */
#pragma once

#include "kernels/kernels.h"
#include "protocol/batch.h"
#include "protocol/loss.h"

/* How many samples a micro-batch must keep together. */
int loss_unit_samples(LossKind kind);
/* Whether a token's gradient needs only that token's output. */
bool loss_is_per_token(LossKind kind);
bool loss_reads_scalars(LossKind kind);   /* And not log-probabilities. */
bool loss_classifies(LossKind kind);      /* It compares a sample's outputs with its targets. */
bool loss_reads_sequences(LossKind kind); /* A sample has one row of outputs. */
/* Checks that the batch has the columns that the loss reads. */
Status loss_check(const Loss *loss, const Batch *batch, Error *err);

/* Each adds to *stats and returns or writes the gradient, already over the denominator. */
TokenGradient token_loss(const Loss *loss, const Sample *sample, int token, TokenStats output,
                         LossStats *stats);
/* `soft_logprob` is the student's at the loss's temperature, as the teacher expects it. The result
 * is the gradient of the cross-entropy alone; that of soft_logprob is -distill_kl_weight. */
TokenGradient distill_loss(const Loss *loss, const Sample *sample, int token, float logprob,
                           double soft_logprob, LossStats *stats);
double distill_kl_weight(const Loss *loss);
/* The arrays run over the unit's replies, one after the other. */
void unit_loss(const Loss *loss, const Sample *unit, const TokenStats *outputs,
               TokenGradient *gradients, LossStats *stats);
float value_loss(const Loss *loss, const Sample *sample, int token, float value, LossStats *stats);
/* These two replace a reply's values, or a pair's scores, with their gradients. */
void own_value_loss(const Loss *loss, const Sample *sample, float *values, LossStats *stats);
void ranking_loss(const Loss *loss, const Sample pair[2], float scores[2], LossStats *stats);
