#include "engines/train/lessons.h"

#include <stdlib.h>

#include "engines/train/losses.h"

Distributions taught_create(Teaching teaching, size_t rows)
{
    size_t size = size_product(rows, (size_t)teaching_width(teaching));
    return (Distributions){NEW(float, size), teaching.top_k ? NEW(int32_t, size) : NULL,
                           NEW(float, rows)};
}

static Distributions taught_from(Distributions taught, Teaching teaching, size_t row)
{
    size_t offset = row * (size_t)teaching_width(teaching);
    return (Distributions){taught.probs + offset, taught.ids ? taught.ids + offset : NULL,
                           taught.entropies + row};
}

void taught_merge(const Group *ranks, Distributions taught, Teaching teaching, size_t rows)
{
    size_t size = rows * (size_t)teaching_width(teaching);
    group_merge(ranks, taught.probs, size * sizeof *taught.probs);
    if (taught.ids)
        group_merge(ranks, taught.ids, size * sizeof *taught.ids);
    group_merge(ranks, taught.entropies, rows * sizeof *taught.entropies);
}

void taught_hand_out(Distributions taught, Teaching teaching, Batch *batch)
{
    for (Sample *sample = batch->samples; sample < batch->samples + batch->n; sample++) {
        int rows = sample_trained_tokens(sample), size = rows * teaching_width(teaching);
        free(sample->teacher_probs.at);
        sample->teacher_probs = (Floats){COPY(taught.probs, (size_t)size), size};
        tokens_free(&sample->teacher_ids);
        if (taught.ids)
            tokens_append(&sample->teacher_ids, taught.ids, size);
        float *entropies = sample_column(sample, ENTROPY);
        for (int t = 0, row = 0; t < sample->reply.n; t++)
            entropies[t] = sample_trains(sample, t) ? taught.entropies[row++] : 0;
        taught = taught_from(taught, teaching, (size_t)rows);
    }
}

void taught_free(Distributions taught)
{
    free(taught.probs);
    free(taught.ids);
    free(taught.entropies);
}

/* Of `count` outputs from `first` on, those that are not padding. */
static int real_rows(const Outputs *o, int first, int count)
{
    return MAX(0, MIN(count, o->micro->n_outputs - first));
}

void give_lesson(Outputs *o, Head *head, Share own)
{
    const MicroBatches *micro = o->micro;
    int wanted = head->pass->mesh->tensor.rank ? 0 : real_rows(o, own.first, own.count);
    int64_t first = wanted ? o->starts[micro->samples - micro->batch->samples] + own.first : 0;
    DistributionReader reader = distributions_begin(head, o->teaching.top_k);
    distributions_read(&reader, o->teaching.vocabulary, logit_scale(o->temperature), wanted,
                       taught_from(o->taught, o->teaching, (size_t)first));
}

/* One for each output. The caller frees them. */
static Distribution *teacher_rows(const Outputs *o)
{
    const MicroBatches *micro = o->micro;
    const int32_t *owners = micro->owners.ids;
    int width = teaching_width(o->loss->teaching);
    Distribution *rows = NEW(Distribution, micro->packed.outputs.n);
    for (int row = 0, offset = 0; row < micro->n_outputs; row++) {
        const Sample *sample = &micro->samples[owners[row]];
        offset = row && owners[row] == owners[row - 1] ? offset + width : 0;
        rows[row] = (Distribution){
            sample->teacher_probs.at + offset,
            o->loss->teaching.top_k ? sample->teacher_ids.ids + offset : NULL, width};
    }
    return rows;
}

void take_lesson(Outputs *o, Head *head, Share own)
{
    const MicroBatches *micro = o->micro;
    const Loss *loss = o->loss;
    float loss_scale = micro->model->loss_scale;
    LossStats ignored = {0}, *stats = head->pass->mesh->tensor.rank ? &ignored : &o->stats;
    SoftTargets soft = soft_begin(head, loss->teaching.top_k, logit_scale(loss->temperature));
    Distribution *rows = teacher_rows(o);
    double *expected = NEW(double, head->logits.rows);
    for (int done = 0, n; done < own.count; done += n) {
        n = head_next_chunk(head, own.count - done);
        int first = own.first + done, real = real_rows(o, first, n);
        head_logprobs(head, done, n, o->outputs + own.first);
        soft_logprobs(&soft, done, n, rows + first, expected);
        for (int i = 0, row = first; i < n; i++, row++) {
            o->gradients[row] = i < real
                                    ? distill_loss(loss, &micro->samples[micro->owners.ids[row]],
                                                   micro->places.ids[row], o->outputs[row].logprob,
                                                   expected[i], stats)
                                    : (TokenGradient){0};
            o->gradients[row].logprob *= loss_scale;
        }
        if (head->pass->recording)
            soft_backward(&soft, done, n, o->gradients + own.first,
                          (float)distill_kl_weight(loss) * loss_scale, real);
    }
    free(expected);
    free(rows);
}
