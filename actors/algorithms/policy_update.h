/* How online algorithms turn advantages into updates. */
#pragma once

#include "actors/scheduler/run.h"

/* The largest weight that corrects for the sampler; 0 if the sampler is taken as exact. */
double importance_cap(const Run *run);
/* The settings that every policy loss on this batch has. */
Loss policy_loss(const Run *run, LossKind kind, const Batch *batch);
/* One update of the policy, with the loss on data.lm if there is one. Waits for all requests. */
Status update_policy(Run *run, const Batch *batch, Loss loss, bool ends_step, Error *err);

/* Takes the part of an update that is not the policy's. */
typedef void (*Beside)(Run *run, const Batch *minibatch, bool ends_step);
/* Whitens the advantages if asked to, then takes rl.passes over the samples that are not left out,
 * in minibatches, with the clipped loss. `beside` may be NULL. */
Status update_clipped(Run *run, const Rollout *rollout, Beside beside, Error *err);
bool first_update_takes_all(const Run *run, const Batch *batch);
/* Those that are not left out. The caller frees only the array, as it borrows their content. */
Batch samples_to_train(Run *run, const Batch *batch);
