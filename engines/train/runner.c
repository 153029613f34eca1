#include "engines/train/runner.h"

#include <math.h>
#include <stdlib.h>

#include "engines/tensor/head.h"
#include "engines/train/losses.h"
#include "engines/train/micro_batch.h"

struct Runner {
    const Model *model;
    RunnerLimits limits;
    int capacity; /* Rows, and outputs, of the largest micro-batch. */
    Pass pass;
    /* On the host, one for each output. */
    float *scales, *values;
    TokenStats *outputs;
    TokenGradient *gradients;
};

static Var *run_body(const Runner *runner, Pass *pass, const Packed *packed, bool recording)
{
    pass_begin(pass, recording);
    pass->recomputes = runner->limits.recomputes;
    return model_forward(pass, runner->model, packed, NULL);
}

static Head begin_language_head(Runner *runner, Pass *pass, const Packed *packed,
                                const int32_t *targets, double temperature, bool recording)
{
    Var *hidden = run_body(runner, pass, packed, recording);
    for (int i = 0; i < packed->outputs.n; i++)
        runner->scales[i] = logit_scale(temperature);
    return head_begin(pass, hidden, runner->model->head.weight, runner->scales, targets);
}

static Var *run_scalar_head(const Runner *runner, Pass *pass, const Packed *packed, float *host,
                            bool recording)
{
    Var *y = scalar_head(pass, run_body(runner, pass, packed, recording), runner->model->head);
    LAUNCH(pass->device, download, host, y->value);
    return y;
}

static void worst_case(Pass *pass, void *context)
{
    Runner *runner = context;
    Packed packed = packed_worst_case(runner->capacity, runner->capacity, 0);
    for (int recording = 0; recording <= runner->limits.trains; recording++) {
        if (runner->model->shape.labels)
            pass_gradient(pass, run_scalar_head(runner, pass, &packed, NULL, recording));
        else
            begin_language_head(runner, pass, &packed, NULL, 1, recording);
        pass_backward(pass);
    }
    for (size_t i = 0; i < runner->model->n_params; i++)
        runner->model->params[i]->var.grad_written = false;
}

Status runner_create(Runner **out, const Model *model, RunnerLimits limits, Error *err)
{
    Runner *runner = NEW(Runner, 1);
    if (!limits.micro_batch_tokens)
        limits.micro_batch_tokens = model->device->kernels->micro_batch_tokens;
    runner->model = model;
    runner->limits = limits;
    runner->capacity = MAX(limits.micro_batch_tokens, limits.unit_samples * limits.max_length);
    runner->scales = NEW(float, runner->capacity);
    runner->values = NEW(float, runner->capacity);
    runner->outputs = NEW(TokenStats, runner->capacity);
    runner->gradients = NEW(TokenGradient, runner->capacity);
    Status status = pass_plan(&runner->pass, model->device, worst_case, runner, err);
    if (status)
        runner_destroy(runner);
    else
        *out = runner;
    return status;
}

void runner_destroy(Runner *runner)
{
    if (!runner)
        return;
    pass_release(&runner->pass);
    free(runner->scales);
    free(runner->values);
    free(runner->outputs);
    free(runner->gradients);
    free(runner);
}

double runner_flops(const Runner *runner)
{
    return runner->pass.flops;
}

static Status begin(MicroBatches *micro, const Runner *runner, const Batch *batch, Reading reading,
                    int unit, Error *err)
{
    const Architecture *shape = &runner->model->shape;
    for (int i = 0; i < batch->n; i++) {
        const Sample *sample = &batch->samples[i];
        if (!sample->prompt.n || (reading == READ_REPLY && !sample->reply.n) ||
            sample->reply.n > runner->limits.max_length - sample->prompt.n)
            return failure(err, "sample %d is empty or longer than %d tokens", i,
                           runner->limits.max_length);
        TRY(architecture_check_ids(shape, &sample->prompt, err));
        TRY(architecture_check_ids(shape, &sample->reply, err));
    }
    *micro = (MicroBatches){shape, reading, unit, runner->limits.micro_batch_tokens};
    return OK;
}

static Status check_finite(const Runner *runner, const float *values, size_t n, Error *err)
{
    for (size_t i = 0; i < n; i++)
        if (!isfinite(values[i]))
            return failure(err, "the model's output is NaN or infinite%s",
                           model_overflow_advice(runner->model));
    return OK;
}

Status runner_score_tokens(Runner *runner, Batch *batch, double temperature, Column column,
                           Error *err)
{
    bool critic = runner->model->shape.labels;
    assert(runner->model->shape.labels <= 1);
    MicroBatches micro;
    TRY(begin(&micro, runner, batch, READ_REPLY, 1, err));
    while (micro_batches_next(&micro, batch)) {
        if (critic) {
            run_scalar_head(runner, &runner->pass, &micro.packed, runner->values, false);
        } else {
            Head head = begin_language_head(runner, &runner->pass, &micro.packed, micro.targets.ids,
                                            temperature, false);
            head_logprobs(&head, 0, micro.targets.n, runner->outputs);
        }
        for (int i = 0, row = 0; i < micro.n; i++) {
            float *values = sample_column(&micro.samples[i], column);
            for (int t = 0; t < micro.samples[i].reply.n; t++, row++)
                values[t] = critic ? runner->values[row] : runner->outputs[row].logprob;
        }
    }
    TRY(device_finish(runner->pass.device, err));
    for (int i = 0; i < batch->n; i++)
        TRY(check_finite(runner, batch->samples[i].columns[column].at,
                         (size_t)batch->samples[i].reply.n, err));
    return OK;
}

Status runner_classify(Runner *runner, const Batch *batch, float *logits, Error *err)
{
    size_t labels = (size_t)runner->model->shape.labels;
    MicroBatches micro;
    TRY(begin(&micro, runner, batch, READ_SEQUENCE, 1, err));
    while (micro_batches_next(&micro, batch))
        run_scalar_head(runner, &runner->pass, &micro.packed,
                        logits + (size_t)(micro.samples - batch->samples) * labels, false);
    TRY(device_finish(runner->pass.device, err));
    return check_finite(runner, logits, (size_t)batch->n * labels, err);
}

/* A walk over a micro-batch's outputs, unit by unit. */
typedef struct {
    const Loss *loss;
    int64_t version;
    LossStats *stats;
    const Sample *sample;
    int token, row;
} Cursor;

static int unit_rows(const Cursor *at)
{
    return loss_is_per_token(at->loss->kind) ? 1 : at->sample[0].reply.n + at->sample[1].reply.n;
}

static void skip_unit(Cursor *at)
{
    at->row += unit_rows(at);
    if (!loss_is_per_token(at->loss->kind) || ++at->token == at->sample->reply.n) {
        at->sample += loss_unit_samples(at->loss->kind);
        at->token = 0;
    }
}

static void apply_unit_loss(Runner *runner, const Cursor *at)
{
    const TokenStats *output = &runner->outputs[at->row];
    if (!loss_is_per_token(at->loss->kind)) {
        pair_loss(at->loss, at->sample, output, &runner->gradients[at->row], at->stats);
        return;
    }
    runner->gradients[at->row] = token_loss(at->loss, at->sample, at->token, *output, at->stats);
    const Floats *sampler = &at->sample->columns[SAMPLER_LOGPROB];
    if (sampler->n && at->sample->version == at->version)
        loss_stats_add_gap(at->stats, output->logprob, sampler->at[at->token]);
}

/* Takes whole units a chunk at a time, so that the backward finds the forward's logits. */
static void language_loss(Runner *runner, const MicroBatches *micro, Cursor at, bool backward)
{
    Head head = begin_language_head(runner, &runner->pass, &micro->packed, micro->targets.ids,
                                    at.loss->temperature, backward);
    int rows = micro->targets.n;
    while (at.row < rows) {
        int first = at.row, most = head_next_chunk(&head, rows - first);
        Cursor end = at;
        do
            skip_unit(&end);
        while (end.row < rows && end.row + unit_rows(&end) - first <= most);
        head_logprobs(&head, first, end.row - first, runner->outputs);
        for (; at.row < end.row; skip_unit(&at))
            apply_unit_loss(runner, &at);
        if (!backward)
            continue;
        for (int row = first; row < end.row; row++) {
            runner->gradients[row].logprob *= runner->model->loss_scale;
            runner->gradients[row].entropy *= runner->model->loss_scale;
        }
        head_backward(&head, first, end.row - first, runner->gradients);
    }
}

static void critic_loss(Runner *runner, const MicroBatches *micro, Cursor at, bool backward)
{
    float *values = runner->values;
    Var *y = run_scalar_head(runner, &runner->pass, &micro->packed, values, backward);
    for (; at.row < micro->targets.n; skip_unit(&at))
        values[at.row] = runner->model->loss_scale *
                         value_loss(at.loss, at.sample, at.token, values[at.row], at.stats);
    if (!backward)
        return;
    /* The values are spent, so their gradient passes through them to the device's type. */
    LAUNCH(runner->pass.device, upload, y->value, values);
    Gradient dy = pass_gradient(&runner->pass, y);
    LAUNCH(runner->pass.device, copy, dy.tensor, y->value);
}

Status runner_loss(Runner *runner, const Batch *batch, const Loss *loss, bool backward,
                   int64_t version, LossStats *stats, Error *err)
{
    int unit = loss_unit_samples(loss->kind);
    if ((loss->kind == LOSS_VALUE) != runner->model->shape.labels ||
        unit > runner->limits.unit_samples || (backward && !runner->limits.trains))
        return failure(err, "this model was not prepared for that loss");
    TRY(loss_check(loss, batch, err));
    MicroBatches micro;
    TRY(begin(&micro, runner, batch, READ_REPLY, unit, err));
    while (micro_batches_next(&micro, batch)) {
        Cursor start = {loss, version, stats, micro.samples};
        if (loss->kind == LOSS_VALUE)
            critic_loss(runner, &micro, start, backward);
        else
            language_loss(runner, &micro, start, backward);
        pass_backward(&runner->pass);
    }
    return device_finish(runner->pass.device, err);
}
