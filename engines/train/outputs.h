/* What the last stage does with a micro-batch: it runs the head, and hands out its results or
 * applies a loss to them. */
#pragma once

#include "engines/tensor/distributions.h"
#include "engines/train/micro_batch.h"
#include "protocol/loss.h"

/* A model's part in distillation, for which its head takes more memory. */
typedef struct {
    enum { NO_LESSONS, TEACHES, IS_TAUGHT } part;
    int top_k;
} Lessons;

typedef struct {
    const MicroBatches *micro;
    double temperature;
    const Loss *loss; /* NULL to read out. */
    int64_t version;  /* Of the weights, for the gap. */

    /* These start as zeros, and only one of the ranks that have a result adds it. */
    LossStats stats;
    float *results;        /* For each reply token of the batch, or each label of each sample. */
    const int64_t *starts; /* Of each sample in them. */

    Teaching teaching;    /* A teacher's results are `taught` instead, */
    Distributions taught; /* with a row for each trained token. */

    /* Room for the outputs of a micro-batch. */
    float *scales, *values;
    TokenStats *outputs;
    TokenGradient *gradients;
} Outputs;

void outputs_reserve(Outputs *outputs, int capacity, int labels);
void outputs_release(Outputs *outputs);
/* `hidden` is the result of the last stage. If the pass records, its backward may follow. */
void outputs_take(Outputs *outputs, Pass *pass, Var *hidden);
/* Takes as much of the pass's memory, with nothing on the host. */
void outputs_plan(const Model *model, Lessons lessons, Pass *pass, Var *hidden);
