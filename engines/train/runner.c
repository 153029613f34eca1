#include "engines/train/runner.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engines/parallel/timetable.h"
#include "engines/train/balance.h"
#include "engines/train/lessons.h"
#include "engines/train/losses.h"
#include "engines/train/request_checks.h"
#include "engines/train/stages.h"

struct Runner {
    const Model *model;
    RunnerLimits limits;
    int capacity; /* Rows, and outputs, of the largest micro-batch. */
    Stages *stages;
    Outputs room;
};

static bool is_last(const Model *model, int stage)
{
    return stage == stage_count(model->mesh->layout) - 1;
}

static Var *run_worst(void *runner, Pass *pass, int stage, int micro_batch UNUSED, Var *x)
{
    const Runner *r = runner;
    Packed packed = packed_worst_case(r->capacity, r->capacity, 0);
    if (r->limits.trains)
        balance_plan(r->model, pass, r->capacity);
    x = model_forward(pass, r->model, &packed, NULL, stage, x);
    if (is_last(r->model, stage))
        outputs_plan(r->model, r->limits.lessons, pass, x);
    return x;
}

static int worst_rows(void *runner, int micro_batch UNUSED)
{
    return ((const Runner *)runner)->capacity;
}

Status runner_create(Runner **out, const Model *model, RunnerLimits limits, Error *err)
{
    Runner *runner = NEW(Runner, 1);
    if (!limits.micro_batch_tokens)
        limits.micro_batch_tokens = model->device->kernels->micro_batch_tokens;
    int longest = limits.max_length + model->shape.orders_sentences;
    int rows = MAX(limits.micro_batch_tokens, limits.unit_samples * longest);
    *runner = (Runner){model, limits, ROUND_UP(rows, model->mesh->sequence.size)};
    outputs_reserve(&runner->room, runner->capacity, model->shape.labels);
    Work worst = {run_worst, worst_rows, runner, .backward = limits.trains};
    Status status = stages_create(&runner->stages, model, &worst, limits.recomputes, err);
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
    stages_destroy(runner->stages);
    outputs_release(&runner->room);
    free(runner);
}

double runner_flops(const Runner *runner)
{
    return stages_flops(runner->stages);
}

/* One request. */
typedef struct {
    MicroBatches micro;
    Outputs outputs;
} Job;

static Job job_for(const Runner *runner, const Batch *batch, Reading reading, int unit)
{
    return (Job){{runner->model, batch, reading, unit, runner->limits.micro_batch_tokens},
                 runner->room};
}

static Var *run_stage(void *job, Pass *pass, int stage, int micro_batch, Var *x)
{
    MicroBatches *micro = &((Job *)job)->micro;
    micro_batches_pack(micro, micro_batch);
    x = model_forward(pass, micro->model, &micro->packed, NULL, stage, x);
    if (is_last(micro->model, stage))
        outputs_take(&((Job *)job)->outputs, pass, x);
    return x;
}

static int rows_in(void *job, int micro_batch)
{
    MicroBatches *micro = &((Job *)job)->micro;
    micro_batches_pack(micro, micro_batch);
    return micro->packed.ids.n;
}

static Status run(const Runner *runner, Job *job, bool backward, Error *err)
{
    TRY(check_samples(&runner->model->shape, runner->limits, job->micro.batch, job->micro.reading,
                      err));
    if (!job->micro.batch->n)
        return OK;
    job->outputs.micro = &job->micro;
    micro_batches_cut(&job->micro);
    Work work = {run_stage, rows_in, job, job->micro.count, backward};
    double balance_coef = backward ? job->outputs.loss->balance_coef : 0;
    double balance = balance_run(runner->stages, &work, &job->micro, balance_coef);
    job->outputs.stats.balance += balance;
    micro_batches_free(&job->micro);
    TRY(mesh_finish(runner->model->mesh, err));
    return device_finish(runner->model->device, err);
}

static Status check_finite(const Model *model, const float *results, size_t count, Error *err)
{
    for (size_t i = 0; i < count; i++)
        if (!isfinite(results[i]))
            return failure(err, "the model's output is NaN or infinite%s",
                           model_overflow_advice(model));
    return OK;
}

/* `results` is zeros, for each reply token or each sample's labels. */
static Status read_out(const Runner *runner, Job *job, bool backward, float *results, Error *err)
{
    const Model *model = runner->model;
    const Batch *batch = job->micro.batch;
    int64_t *starts = NEW(int64_t, (size_t)batch->n + 1);
    for (int i = 0; i < batch->n; i++)
        starts[i + 1] = starts[i] + (job->micro.reading == READ_REPLY ? batch->samples[i].reply.n
                                                                      : model->shape.labels);
    size_t count = (size_t)starts[batch->n];
    job->outputs.results = results;
    job->outputs.starts = starts;
    Status status = run(runner, job, backward, err);
    free(starts);
    TRY(status);
    group_merge(&model->mesh->all, results, count * sizeof *results);
    TRY(mesh_finish(model->mesh, err));
    return check_finite(model, results, count, err);
}

static Status read_column(const Runner *runner, Job *job, bool backward, Column column, Error *err)
{
    const Batch *batch = job->micro.batch;
    float *results = NEW(float, (size_t)batch_reply_tokens(batch));
    Status status = read_out(runner, job, backward, results, err);
    const float *result = results;
    for (int i = 0; i < batch->n && status == OK; i++)
        for (int t = 0; t < batch->samples[i].reply.n; t++, result++)
            if (sample_trains(&batch->samples[i], t))
                sample_column(&batch->samples[i], column)[t] = *result;
    free(results);
    return status;
}

Status runner_score_tokens(Runner *runner, Batch *batch, double temperature, Column column,
                           Error *err)
{
    if (runner->model->shape.labels > 1)
        return failure(err, "a classifier of %d labels has no one number for each token",
                       runner->model->shape.labels);
    Job job = job_for(runner, batch, READ_REPLY, 1);
    job.outputs.temperature = temperature;
    return read_column(runner, &job, false, column, err);
}

static Status read_distributions(const Runner *runner, Job *job, size_t rows, Error *err)
{
    const Mesh *mesh = runner->model->mesh;
    TRY(run(runner, job, false, err));
    taught_merge(&mesh->all, job->outputs.taught, job->outputs.teaching, rows);
    TRY(mesh_finish(mesh, err));
    return check_finite(runner->model, job->outputs.taught.entropies, rows, err);
}

Status runner_teach(Runner *runner, Batch *batch, Teaching teaching, double temperature, Error *err)
{
    TRY(check_teaching(&runner->model->shape, runner->limits, batch, teaching, temperature, err));
    int64_t *starts = NEW(int64_t, (size_t)batch->n + 1);
    for (int i = 0; i < batch->n; i++)
        starts[i + 1] = starts[i] + sample_trained_tokens(&batch->samples[i]);
    size_t rows = (size_t)starts[batch->n];
    Job job = job_for(runner, batch, READ_REPLY, 1);
    job.outputs.temperature = temperature;
    job.outputs.starts = starts;
    job.outputs.teaching = teaching;
    job.outputs.taught = taught_create(teaching, rows);
    Status status = read_distributions(runner, &job, rows, err);
    if (status == OK)
        taught_hand_out(job.outputs.taught, teaching, batch);
    taught_free(job.outputs.taught);
    free(starts);
    return status;
}

Status runner_classify(Runner *runner, const Batch *batch, float *logits, Error *err)
{
    Job job = job_for(runner, batch, READ_SEQUENCE, 1);
    memset(logits, 0, (size_t)batch->n * (size_t)runner->model->shape.labels * sizeof *logits);
    return read_out(runner, &job, false, logits, err);
}

Status runner_loss(Runner *runner, const Batch *batch, const Loss *loss, bool backward,
                   int64_t version, LossStats *stats, Error *err)
{
    const Mesh *mesh = runner->model->mesh;
    TRY(check_loss(&runner->model->shape, runner->limits, batch, loss, backward, err));
    Reading reading = loss_reads_sequences(loss->kind) ? READ_SEQUENCE : READ_REPLY;
    Job job = job_for(runner, batch, reading, loss_unit_samples(loss->kind));
    job.outputs.temperature = loss->temperature;
    job.outputs.loss = loss;
    job.outputs.version = version;
    TRY(loss->finds_values ? read_column(runner, &job, backward, VALUE, err)
                           : run(runner, &job, backward, err));
    LossStats *parts = group_collect(&mesh->all, &job.outputs.stats, sizeof *parts);
    for (int rank = 0; rank < mesh->all.size; rank++)
        loss_stats_add(stats, &parts[rank]);
    free(parts);
    return mesh_finish(mesh, err);
}
