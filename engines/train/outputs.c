#include "engines/train/outputs.h"

#include <stdlib.h>
#include <string.h>

#include "engines/models/family.h"
#include "engines/tensor/mirrored.h"
#include "engines/train/label_losses.h"
#include "engines/train/lessons.h"
#include "engines/train/losses.h"

void outputs_reserve(Outputs *o, int capacity, int labels)
{
    o->scales = NEW(float, capacity);
    o->values = NEW(float, size_product((size_t)capacity, (size_t)MAX(labels, SENTENCE_ORDERS)));
    o->outputs = NEW(TokenStats, capacity);
    o->gradients = NEW(TokenGradient, capacity);
}

void outputs_release(Outputs *o)
{
    free(o->scales);
    free(o->values);
    free(o->outputs);
    free(o->gradients);
}

static const Sample *owner_of(const Outputs *o, int row)
{
    return &o->micro->samples[o->micro->owners.ids[row]];
}

static float *result_of(const Outputs *o, int row)
{
    const MicroBatches *micro = o->micro;
    bool by_token = micro->reading == READ_REPLY;
    const Sample *sample = by_token ? owner_of(o, row) : &micro->samples[row];
    return o->results + o->starts[sample - micro->batch->samples] +
           (by_token ? micro->places.ids[row] : 0);
}

static Head begin_head(const Model *model, Pass *pass, Var *hidden, const float *scales,
                       const int32_t *targets)
{
    if (model->shape.family->predict)
        hidden = model->shape.family->predict(pass, model, hidden);
    Head head = head_begin(pass, join_rows(pass, &pass->mesh->tensor, hidden, true),
                           model->head.weight, model->shape.vocabulary, scales, targets);
    head.bias = model->head.bias;
    return head;
}

/* An encoder's first row is an output too if it tells the order of two sentences. It goes through
 * the language head with the rest, which are few more, and they through the other head. */
static bool tells_order(const Outputs *o, int row)
{
    return o->micro->places.ids[row] < 0;
}

static Var *order_logits(const Model *model, Pass *pass, Var *hidden)
{
    return scalar_head(pass, model->shape.family->pool(pass, model, hidden), model->order_head);
}

/* The outputs of the unit that starts at `row`. */
static int unit_rows(const Outputs *o, int row)
{
    if (loss_is_per_token(o->loss->kind) || row >= o->micro->n_outputs)
        return 1;
    const Sample *unit = owner_of(o, row);
    return unit[0].reply.n + (o->micro->unit == 2 ? unit[1].reply.n : 0);
}

static void apply_language_loss(Outputs *o, int first, int end, bool counts)
{
    const int32_t *places = o->micro->places.ids;
    LossStats ignored = {0}, *stats = counts ? &o->stats : &ignored;
    memset(o->gradients + first, 0, (size_t)(end - first) * sizeof *o->gradients);
    end = MIN(end, o->micro->n_outputs);
    for (int row = first; row < end; row += unit_rows(o, row))
        if (!loss_is_per_token(o->loss->kind))
            unit_loss(o->loss, owner_of(o, row), o->outputs + row, o->gradients + row, stats);
        else if (!tells_order(o, row))
            o->gradients[row] =
                token_loss(o->loss, owner_of(o, row), places[row], o->outputs[row], stats);
    for (int row = first; row < end; row++) {
        const Sample *sample = owner_of(o, row);
        if (sample->columns[SAMPLER_LOGPROB].n && sample->version == o->version &&
            !tells_order(o, row))
            loss_stats_add_gap(stats, o->outputs[row].logprob,
                               sample->columns[SAMPLER_LOGPROB].at[places[row]]);
        o->gradients[row].logprob *= o->micro->model->loss_scale;
        o->gradients[row].entropy *= o->micro->model->loss_scale;
    }
}

/* Takes whole units a chunk at a time, so that the backward finds the forward's logits. */
static void loss_by_chunks(Outputs *o, Head *head, Share own)
{
    int stop = own.first + own.count;
    for (int first = own.first, end = first; first < stop; first = end) {
        int most = head_next_chunk(head, stop - first);
        do
            end += unit_rows(o, end);
        while (end < stop && end + unit_rows(o, end) - first <= most);
        head_logprobs(head, first - own.first, end - first, o->outputs + own.first);
        apply_language_loss(o, first, end, head->pass->mesh->tensor.rank == 0);
        if (head->pass->recording)
            head_backward(head, first - own.first, end - first, o->gradients + own.first);
    }
}

/* A unit's outputs may lie on several context ranks. */
static void loss_across_context(Outputs *o, Head *head, Share own)
{
    const Mesh *mesh = head->pass->mesh;
    int rows = o->micro->packed.outputs.n;
    memset(o->outputs, 0, (size_t)rows * sizeof *o->outputs);
    head_logprobs(head, 0, own.count, o->outputs + own.first);
    group_merge(&mesh->context, o->outputs, (size_t)rows * sizeof *o->outputs);
    apply_language_loss(o, 0, rows, mesh->sequence.rank == 0);
    if (head->pass->recording)
        head_backward(head, 0, own.count, o->gradients + own.first);
}

static void take_tokens(Outputs *o, Pass *pass, Var *hidden)
{
    const MicroBatches *micro = o->micro;
    const Mesh *mesh = pass->mesh;
    Share own = group_share(&mesh->context, micro->packed.outputs.n);
    bool is_taught = o->loss && o->loss->kind == LOSS_DISTILL;
    for (int i = 0; i < own.count; i++) /* A student's cross-entropy is on its plain logits. */
        o->scales[i] = is_taught ? 1 : logit_scale(o->temperature);
    Head head = begin_head(micro->model, pass, hidden, o->scales, micro->targets.ids + own.first);
    if (is_taught || o->teaching.vocabulary) {
        (is_taught ? take_lesson : give_lesson)(o, &head, own);
        return;
    }
    if (o->loss) {
        bool spans_ranks = mesh->context.size > 1 && !loss_is_per_token(o->loss->kind);
        (spans_ranks ? loss_across_context : loss_by_chunks)(o, &head, own);
        return;
    }
    head_logprobs(&head, 0, own.count, o->outputs + own.first);
    int end = mesh->tensor.rank ? 0 : MIN(own.first + own.count, micro->n_outputs);
    for (int row = own.first; row < end; row++)
        if (!tells_order(o, row))
            *result_of(o, row) = o->outputs[row].logprob;
}

/* Replaces the values of the unit at `row` with their gradients, and returns its rows. */
static int apply_scalar_loss(Outputs *o, int row, int labels, LossStats *stats)
{
    const MicroBatches *micro = o->micro;
    const Loss *loss = o->loss;
    float *values = o->values + (size_t)row * labels;
    if (loss->finds_values) {
        own_value_loss(loss, owner_of(o, row), values, stats);
        return owner_of(o, row)->reply.n;
    }
    if (loss->kind == LOSS_RANKING)
        ranking_loss(loss, micro->samples + row, values, stats);
    else if (loss_classifies(loss->kind))
        label_loss(loss, micro->samples + row, values, labels, stats);
    else if (loss->kind != LOSS_MASKED)
        *values = value_loss(loss, owner_of(o, row), micro->places.ids[row], *values, stats);
    else if (tells_order(o, row) && loss->sample_weight > 0)
        order_loss(loss, owner_of(o, row), values, stats);
    else
        memset(values, 0, (size_t)labels * sizeof *values);
    return micro->unit;
}

static void take_scalars(Outputs *o, Pass *pass, Var *y)
{
    const MicroBatches *micro = o->micro;
    const Group *ranks = &pass->mesh->sequence;
    size_t labels = (size_t)y->value.cols, bytes = (size_t)ranks->size * tensor_bytes(y->value);
    float *own = (float *)memset(o->values, 0, bytes) + (size_t)ranks->rank * y->value.size;
    LAUNCH(pass->device, download, own, y->value);
    group_merge(ranks, o->values, bytes);
    for (int row = 0; row < micro->n_outputs && o->results && ranks->rank == 0; row++)
        memcpy(result_of(o, row), o->values + (size_t)row * labels, labels * sizeof(float));
    LossStats ignored = {0};
    for (int row = 0; o->loss && row < micro->n_outputs;)
        row += apply_scalar_loss(o, row, (int)labels, ranks->rank == 0 ? &o->stats : &ignored);
    if (!pass->recording)
        return;
    for (size_t i = 0; i < labels * (size_t)micro->packed.outputs.n; i++)
        o->values[i] =
            i < labels * (size_t)micro->n_outputs ? o->values[i] * micro->model->loss_scale : 0;
    /* The values are spent, so their gradient passes through them to the device's type. */
    LAUNCH(pass->device, upload, y->value, own);
    Gradient dy = pass_gradient(pass, y);
    LAUNCH(pass->device, copy, dy.tensor, y->value);
}

void outputs_take(Outputs *o, Pass *pass, Var *hidden)
{
    const Model *model = o->micro->model;
    if (model->shape.labels) {
        take_scalars(o, pass, scalar_head(pass, hidden, model->head));
        return;
    }
    if (model->shape.orders_sentences && o->loss && o->loss->kind == LOSS_MASKED)
        take_scalars(o, pass, order_logits(model, pass, hidden));
    take_tokens(o, pass, hidden);
}

void outputs_plan(const Model *model, Lessons lessons, Pass *pass, Var *hidden)
{
    if (model->shape.labels) {
        pass_gradient(pass, scalar_head(pass, hidden, model->head));
        return;
    }
    if (model->shape.orders_sentences)
        pass_gradient(pass, order_logits(model, pass, hidden));
    Head head = begin_head(model, pass, hidden, NULL, NULL);
    if (lessons.part == TEACHES)
        distributions_begin(&head, lessons.top_k);
    if (lessons.part == IS_TAUGHT)
        soft_begin(&head, lessons.top_k, 1);
}
