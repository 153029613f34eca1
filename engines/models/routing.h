/* Sends each row to its experts and mixes what they give. No row is dropped, and none depends on
 * another. The host learns each block's routing, so a pass with experts cannot be recorded. */
#pragma once

#include "engines/models/model.h"

/* What the load-balancing loss needs from the routers, and gives them. */
typedef struct Balance {
    /* Over all blocks and rows: how often each expert is chosen, then the sum of each one's
     * probabilities. Routers add to it until there are slopes. */
    double *tally;
    float *slopes; /* The loss's gradient at each expert's probability, in any row. */
} Balance;

/* residual + the weighted sum of the chosen experts' gated MLPs of x. The residual may be NULL.
 * Every tensor rank routes the rows of all, and computes its own experts or its own part of them,
 * also for the rows of its expert peers.
 */
Var *mixture_of_experts(Pass *pass, const Model *model, const Experts *experts, Var *x,
                        Var *residual);
