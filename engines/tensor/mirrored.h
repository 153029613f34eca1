/* Ops that move activations between ranks. Each one's backward is the opposite collective. */
#pragma once

#include "engines/tensor/pass.h"

/* The rows of all the group's ranks. Unless it `lasts`, call rejoin_before after its last use. */
Var *join_rows(Pass *pass, const Group *group, Var *x, bool lasts);
/* Joins them again going backward, just before `consumer` needs them, instead of keeping them. */
void rejoin_before(Pass *pass, const Group *group, Var *joined, Var *x, Var *consumer);
/* The sum of all ranks' partial results: this rank's rows of it if the pass splits rows. */
Var *sum_partials(Pass *pass, const Group *group, Var *partial);

/* Between a context rank's rows with all heads, and all rows with its share of the heads
 * (Jacobs et al. 2023). `heads` counts those before the split; without keys, x has only queries. */
Var *split_heads(Pass *pass, Var *x, Heads heads);
Var *join_heads(Pass *pass, Var *x, Heads heads);
