/* The parts that online algorithms share. */
#pragma once

#include "actors/scheduler/run.h"

typedef enum { NO_BASELINE, GREEDY_BASELINE } Baseline;

/* Draws replies to the rollout's prompts, scores them, and takes the reference's log-probabilities.
 */
Status sample_and_score(Run *run, Rollout *rollout, Baseline baseline, Error *err);
/* Fills OLD_LOGPROB: from the sampler, or from the policy if rl.recompute_logprobs says so. */
Status take_old_logprobs(Run *run, Batch *batch, Error *err);
/* The largest weight that corrects for the sampler; 0 if the sampler is taken as exact. */
double importance_cap(const Run *run);
/* What a reply cut at the length limit loses from its score. */
double eos_penalty(const Run *run, const Sample *sample);
/* The settings that every policy loss on this batch has. */
Loss policy_loss(const Run *run, LossKind kind, const Batch *batch);

/* Records the batch's metrics, warns of degenerate replies, and adapts the KL coefficient. */
void finish_online_step(Run *run, const Batch *batch);
Status evaluate_online(Run *run, Rollout *rollout, Error *err);
