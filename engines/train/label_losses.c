#include "engines/train/label_losses.h"

#include <math.h>

static bool is_class(const Floats *targets, int classes)
{
    return targets->n == 1 && targets->at[0] >= 0 && targets->at[0] < (float)classes &&
           targets->at[0] == floorf(targets->at[0]);
}

static bool are_probabilities(const Floats *targets)
{
    for (int i = 0; i < targets->n; i++)
        if (targets->at[i] < 0 || targets->at[i] > 1)
            return false;
    return true;
}

Status targets_check(const Loss *loss, const Batch *batch, int labels, Error *err)
{
    for (int i = 0; i < batch->n; i++) {
        const Floats *targets = &batch->samples[i].targets;
        if (loss->kind == LOSS_CLASS && !is_class(targets, labels))
            return failure(err, "sample %d needs one target, a class from 0 to %d", i, labels - 1);
        if (loss->kind == LOSS_MULTI_LABEL && (targets->n != labels || !are_probabilities(targets)))
            return failure(err, "sample %d needs %d targets, each from 0 to 1", i, labels);
        if (loss->kind == LOSS_REGRESSION && targets->n != labels)
            return failure(err, "sample %d needs %d targets, and has %d", i, labels, targets->n);
        if (loss->kind == LOSS_MASKED && loss->sample_weight > 0 &&
            !is_class(targets, SENTENCE_ORDERS))
            return failure(err, "sample %d needs one target, its sentence order: 0 or 1", i);
    }
    return OK;
}

/* Each of these returns its loss times `weight`, and adds `weight` to *accuracy if it is right. */

static double cross_entropy(float *logits, int classes, int target, double weight, double *accuracy)
{
    int best = 0;
    for (int i = 1; i < classes; i++)
        best = logits[i] > logits[best] ? i : best;
    double max = logits[best], sum = 0;
    for (int i = 0; i < classes; i++)
        sum += exp(logits[i] - max);
    double value = max + log(sum) - logits[target];
    for (int i = 0; i < classes; i++)
        logits[i] = (float)(weight * (exp(logits[i] - max) / sum - (i == target)));
    *accuracy += weight * (best == target);
    return weight * value;
}

static double binary_cross_entropy(float *logit, double target, double weight, double *accuracy)
{
    double x = *logit;
    *logit = (float)(weight * (1 / (1 + exp(-x)) - target));
    *accuracy += weight * ((x > 0) == (target >= 0.5));
    return weight * (fmax(x, 0) + log1p(exp(-fabs(x))) - x * target);
}

static double squared_error(float *output, double target, double weight)
{
    double miss = *output - target;
    *output = (float)(2 * weight * miss);
    return weight * miss * miss;
}

void label_loss(const Loss *loss, const Sample *sample, float *outputs, int labels,
                LossStats *stats)
{
    const float *targets = sample->targets.at;
    double weight = 1 / loss->denominator;
    if (loss->kind == LOSS_CLASS) {
        stats->loss += cross_entropy(outputs, labels, (int)targets[0], weight, &stats->accuracy);
        return;
    }
    for (int i = 0; i < labels; i++)
        stats->loss +=
            loss->kind == LOSS_REGRESSION
                ? squared_error(&outputs[i], targets[i], weight / labels)
                : binary_cross_entropy(&outputs[i], targets[i], weight / labels, &stats->accuracy);
}

void order_loss(const Loss *loss, const Sample *sample, float logits[SENTENCE_ORDERS],
                LossStats *stats)
{
    double value = cross_entropy(logits, SENTENCE_ORDERS, (int)sample->targets.at[0],
                                 loss->sample_weight, &stats->order_accuracy);
    stats->loss += value;
    stats->parts[1] += value;
}
