/* The replies to one prompt, which the methods without a critic compare with each other. */
#pragma once

#include "actors/algorithms/online.h"

typedef struct {
    Sample **samples; /* Those that have a score. */
    int n;
    double *scores;         /* Shaped, one for each sample. */
    double mean, deviation; /* Of those; the deviation divides by n - 1. */
} SampleGroup;

typedef enum { KL_PER_TOKEN, KL_IN_SCORE } KlUse;

/* Has `assign` fill the advantages of each group, then updates the policy. With KL_IN_SCORE, a KL
 * penalty in the reward is summed over the reply and taken from its score. */
Status learn_by_groups(Run *run, Rollout *rollout, KlUse kl,
                       void (*assign)(const Run *, const SampleGroup *), Error *err);
