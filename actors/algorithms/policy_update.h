/* How online algorithms turn advantages into updates. */
#pragma once

#include "actors/scheduler/run.h"

/* The largest weight that corrects for the sampler; 0 if the sampler is taken as exact. */
double importance_cap(const Run *run);
/* The settings that every policy loss on this batch has. */
Loss policy_loss(const Run *run, LossKind kind, const Batch *batch);
Loss clipped_loss(const Run *run, const Batch *batch); /* PPO's surrogate. */
/* One update of the policy, with the loss on data.lm if there is one. Waits for all requests. */
Status update_policy(Run *run, const Batch *batch, Loss loss, bool ends_step, Error *err);

typedef Status MinibatchUpdate(Run *run, const Batch *minibatch, bool is_last, Error *err);
/* Whitens the advantages if asked to, then takes rl.passes over the samples that are not left out,
 * and records the share of tokens that were clipped. */
Status for_each_minibatch(Run *run, const Rollout *rollout, MinibatchUpdate *update, Error *err);
bool first_update_takes_all(const Run *run, const Batch *batch);
/* Those that are not left out. The caller frees only the array, as it borrows their content. */
Batch samples_to_train(Run *run, const Batch *batch);
