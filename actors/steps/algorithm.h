/* An algorithm is a few functions over the verbs in scheduler/run.h. The driver owns the loop. */
#pragma once

#include "actors/steps/rollout.h"
#include "protocol/message.h"

typedef struct Run Run;

typedef struct {
    bool roles[N_ROLES];  /* algorithm_for sets them, as the config needs them. */
    int unit_samples;     /* How many samples its loss keeps together. */
    int baseline_samples; /* Untrained replies that it draws for each row. */
    /* Uses no weights but the frozen ones and the rollout's version, so it may run ahead.
     * `algorithm: custom` has neither function: the library's caller takes the steps. */
    Status (*collect)(Run *, Rollout *, Error *);
    /* An offline algorithm's also serves to evaluate, and then changes no weights. */
    Status (*learn)(Run *, Rollout *, Error *);
} Algorithm;

Algorithm algorithm_for(const Config *config); /* In algorithms/table.c. */
