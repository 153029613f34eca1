/* Runs whole sequences through a model, to score them or to train on them. Every rank makes the
 * same calls with the whole batch, and gets all the results. */
#pragma once

#include "engines/train/outputs.h"

typedef struct {
    int micro_batch_tokens; /* 0: the default. */
    int max_length;         /* Of prompt plus reply. */
    int unit_samples;       /* The most that a loss keeps together. */
    bool trains;            /* The model's optimizer must exist already. */
    bool recomputes;        /* Trades a second forward pass for the memory of activations. */
    Lessons lessons;
} RunnerLimits;

typedef struct Runner Runner;

/* Takes all the memory that it will need. The model must outlive it. */
Status runner_create(Runner **out, const Model *model, RunnerLimits limits, Error *err);
void runner_destroy(Runner *runner);       /* Accepts NULL. */
double runner_flops(const Runner *runner); /* This rank's. */

/* Fills `column`: log-probabilities from a language model, values from a critic. */
Status runner_score_tokens(Runner *runner, Batch *batch, double temperature, Column column,
                           Error *err);
/* Fills each sample's teacher_probs, teacher_ids and ENTROPY. */
Status runner_teach(Runner *runner, Batch *batch, Teaching teaching, double temperature,
                    Error *err);
/* logits is [samples, labels]. */
Status runner_classify(Runner *runner, const Batch *batch, float *logits, Error *err);

/* Adds the loss to *stats and, with `backward`, its gradient to the model's. The gap is measured on
 * samples that weights of `version` drew. A loss that finds values writes them to the samples. */
Status runner_loss(Runner *runner, const Batch *batch, const Loss *loss, bool backward,
                   int64_t version, LossStats *stats, Error *err);
