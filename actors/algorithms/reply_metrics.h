/* What is measured of an online algorithm's replies, in training and in evaluation. */
#pragma once

#include "actors/algorithms/online.h"

/* Means over replies. */
typedef struct {
    double reward, kl, entropy, length, truncated, empty;
} Summary;

/* The reward only if they are `scored`, and the KL if they are `anchored` by a reference. */
Summary record_replies(Metrics *metrics, const Batch *batch, bool scored, bool anchored);
/* Records the batch's metrics, warns of degenerate replies, and adapts the KL coefficient. */
void finish_online_step(Run *run, const Batch *batch);
/* Draws one reply for each held-out prompt, and records their metrics. */
Status evaluate_replies(Run *run, Rollout *rollout, Error *err);
