/* The weights' gradients, and their sum over the ranks. Each block is a bucket, which the replicas
 * reduce while the backward pass goes on to the block before. Every rank makes the same calls. */
#pragma once

#include "engines/models/model.h"
#include "engines/tensor/pass.h"

/* Gives every parameter that this rank trains a gradient. Destroy *out even after a failure. */
Status gradients_create(Gradients **out, Model *model, Error *err);
void gradients_destroy(Gradients *gradients); /* Accepts NULL. */

/* Around the backward passes of one loss. Several losses may add up before a step. */
void gradients_begin(Gradients *gradients);
void gradients_at_edge(Gradients *gradients, int block, BlockEdge edge, bool is_last_pass);
void gradients_end(Gradients *gradients);

/* Completes this replica's part of them, and returns the norm of all. The next loss starts afresh.
 */
double gradients_take(Gradients *gradients);
Tensor gradients_buffer(const Gradients *gradients); /* Mirrors the weights. */
