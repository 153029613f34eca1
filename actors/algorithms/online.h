/* How online algorithms draw and score their replies. */
#pragma once

#include "actors/algorithms/advantages.h"
#include "actors/scheduler/run.h"

typedef enum { NO_BASELINE, GREEDY_BASELINE } Baseline;

void rollout_add_prompts(const Run *run, Rollout *rollout, Baseline baseline);
/* Draws replies to the rollout's prompts, scores them, and takes the reference's log-probabilities.
 */
Status sample_and_score(Run *run, Rollout *rollout, Baseline baseline, Error *err);
Status collect_replies(Run *run, Rollout *rollout, Error *err); /* With no baseline. */
/* Fills OLD_LOGPROB: from the sampler, or from the policy if rl.recompute_logprobs says so. */
Status take_old_logprobs(Run *run, Batch *batch, Error *err);

/* What a reply loses from its score for being long or cut. */
double length_penalty(const Run *run, const Sample *sample);
double shaped_score(const Run *run, const Sample *sample); /* Clipped, less that penalty. */
KlPenalty kl_in_reward(const Run *run); /* Its weight is 0 if the KL is in the loss. */
