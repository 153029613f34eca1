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
        if (!sample->prompt.n || (reading == READ_REPLY && !sample_trained_tokens(sample)) ||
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
        for (int row = 0; row < micro.targets.n; row++)
            sample_column(&micro.samples[micro.owners.ids[row]], column)[micro.places.ids[row]] =
                critic ? runner->values[row] : runner->outputs[row].logprob;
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

/* One loss request's progress through its micro-batches. */
typedef struct {
    const Loss *loss;
    bool backward;
    int64_t version;
    LossStats *stats;
    MicroBatches micro;
} Job;

static const Sample *owner_of(const Job *job, int row)
{
    return &job->micro.samples[job->micro.owners.ids[row]];
}

/* The outputs of the unit that starts at `row`. */
static int unit_rows(const Job *job, int row)
{
    if (loss_is_per_token(job->loss->kind))
        return 1;
    const Sample *unit = owner_of(job, row);
    return unit[0].reply.n + (job->micro.unit == 2 ? unit[1].reply.n : 0);
}

static void apply_language_loss(Runner *runner, const Job *job, int first, int end)
{
    const int32_t *places = job->micro.places.ids;
    for (int row = first; row < end; row += unit_rows(job, row))
        if (loss_is_per_token(job->loss->kind))
            runner->gradients[row] = token_loss(job->loss, owner_of(job, row), places[row],
                                                runner->outputs[row], job->stats);
        else
            unit_loss(job->loss, owner_of(job, row), runner->outputs + row, runner->gradients + row,
                      job->stats);
    for (int row = first; row < end; row++) {
        const Sample *sample = owner_of(job, row);
        if (sample->columns[SAMPLER_LOGPROB].n && sample->version == job->version)
            loss_stats_add_gap(job->stats, runner->outputs[row].logprob,
                               sample->columns[SAMPLER_LOGPROB].at[places[row]]);
        runner->gradients[row].logprob *= runner->model->loss_scale;
        runner->gradients[row].entropy *= runner->model->loss_scale;
    }
}

/* Takes whole units a chunk at a time, so that the backward finds the forward's logits. */
static void language_loss(Runner *runner, const Job *job)
{
    const MicroBatches *micro = &job->micro;
    Head head = begin_language_head(runner, &runner->pass, &micro->packed, micro->targets.ids,
                                    job->loss->temperature, job->backward);
    for (int rows = micro->targets.n, first = 0, end = 0; first < rows; first = end) {
        int most = head_next_chunk(&head, rows - first);
        do
            end += unit_rows(job, end);
        while (end < rows && end + unit_rows(job, end) - first <= most);
        head_logprobs(&head, first, end - first, runner->outputs);
        apply_language_loss(runner, job, first, end);
        if (job->backward)
            head_backward(&head, first, end - first, runner->gradients);
    }
}

static void scalar_loss(Runner *runner, const Job *job)
{
    const MicroBatches *micro = &job->micro;
    float *values = runner->values;
    Var *y = run_scalar_head(runner, &runner->pass, &micro->packed, values, job->backward);
    for (int row = 0; row < micro->packed.outputs.n; row += micro->unit)
        if (job->loss->kind == LOSS_RANKING)
            ranking_loss(job->loss, micro->samples + row, values + row, job->stats);
        else
            values[row] = value_loss(job->loss, owner_of(job, row), micro->places.ids[row],
                                     values[row], job->stats);
    if (!job->backward)
        return;
    for (int row = 0; row < micro->packed.outputs.n; row++)
        values[row] *= runner->model->loss_scale;
    /* The values are spent, so their gradient passes through them to the device's type. */
    LAUNCH(runner->pass.device, upload, y->value, values);
    Gradient dy = pass_gradient(&runner->pass, y);
    LAUNCH(runner->pass.device, copy, dy.tensor, y->value);
}

Status runner_loss(Runner *runner, const Batch *batch, const Loss *loss, bool backward,
                   int64_t version, LossStats *stats, Error *err)
{
    int unit = loss_unit_samples(loss->kind);
    if (loss_reads_scalars(loss->kind) != runner->model->shape.labels ||
        unit > runner->limits.unit_samples || (backward && !runner->limits.trains))
        return failure(err, "this model was not prepared for that loss");
    TRY(loss_check(loss, batch, err));
    Job job = {loss, backward, version, stats};
    TRY(begin(&job.micro, runner, batch, loss->kind == LOSS_RANKING ? READ_SEQUENCE : READ_REPLY,
              unit, err));
    while (micro_batches_next(&job.micro, batch)) {
        (loss_reads_scalars(loss->kind) ? scalar_loss : language_loss)(runner, &job);
        pass_backward(&runner->pass);
    }
    return device_finish(runner->pass.device, err);
}
