#include "engines/train/request_checks.h"

#include <limits.h>

#include "engines/train/label_losses.h"
#include "engines/train/losses.h"

static bool is_encoder(const Architecture *shape)
{
    return !architecture_is_causal(shape);
}

/* A decoder's last token is only a target. */
static int64_t positions_of(const Architecture *shape, const Sample *sample, Reading reading)
{
    bool last_is_target = reading == READ_REPLY && !is_encoder(shape) && !shape->encoder_blocks;
    return sample_length(sample) - last_is_target;
}

static Status check_sample(const Architecture *shape, const Sample *sample, Reading reading,
                           Error *err)
{
    TRY(architecture_check_ids(shape, &sample->prompt, err));
    TRY(architecture_check_ids(shape, &sample->reply, err));
    TRY(sample_check_marks(sample, err));
    bool fills_masks = is_encoder(shape) && !shape->labels && reading == READ_REPLY;
    if (fills_masks != (sample->places.n > 0))
        return failure(err, "sample %lld %s", (long long)sample->id,
                       fills_masks
                           ? "has no masked places, which are all that an encoder predicts"
                           : "has masked places, which only an encoder's language model takes");
    return OK;
}

Status check_samples(const Architecture *shape, RunnerLimits limits, const Batch *batch,
                     Reading reading, Error *err)
{
    for (int i = 0; i < batch->n; i++) {
        const Sample *sample = &batch->samples[i];
        if (!sample->prompt.n || (reading == READ_REPLY && !sample->reply.n) ||
            positions_of(shape, sample, reading) > limits.max_length)
            return failure(err, "sample %d is empty or longer than %d tokens", i,
                           limits.max_length);
        TRY(check_sample(shape, sample, reading, err));
    }
    return OK;
}

static bool suits_head(const Architecture *shape, const Loss *loss)
{
    if (loss_classifies(loss->kind))
        return shape->labels >= (loss->kind == LOSS_CLASS ? 2 : 1);
    if (shape->labels)
        return shape->labels == 1 &&
               (loss_reads_scalars(loss->kind) || loss->kind == LOSS_WEIGHTED);
    if (loss->kind == LOSS_MASKED)
        return is_encoder(shape) && (shape->orders_sentences || loss->sample_weight == 0);
    if (is_encoder(shape))
        return loss->kind == LOSS_LIKELIHOOD || loss->kind == LOSS_WEIGHTED;
    return !loss_reads_scalars(loss->kind);
}

static bool suits_lessons(const Architecture *shape, Lessons lessons, Teaching teaching,
                          double temperature)
{
    return !shape->labels && !is_encoder(shape) && teaching.top_k == lessons.top_k &&
           teaching.vocabulary >= MAX(1, teaching.top_k) &&
           teaching.vocabulary <= shape->vocabulary && temperature > 0 && isfinite(temperature);
}

static Status check_taught(const Batch *batch, Teaching teaching, Error *err)
{
    for (int i = 0; i < batch->n; i++) {
        const Sample *sample = &batch->samples[i];
        const Tokens *ids = &sample->teacher_ids;
        int64_t size = (int64_t)sample_trained_tokens(sample) * teaching_width(teaching);
        if (sample->teacher_probs.n != size || ids->n != (teaching.top_k ? size : 0))
            return failure(err, "sample %d lacks the teacher's distribution for each trained token",
                           i);
        for (int j = 0; j < ids->n; j++)
            if (ids->ids[j] < 0 || ids->ids[j] >= teaching.vocabulary)
                return failure(err, "sample %d has a teacher's token %d outside the vocabulary", i,
                               ids->ids[j]);
    }
    return OK;
}

Status check_loss(const Architecture *shape, RunnerLimits limits, const Batch *batch,
                  const Loss *loss, bool backward, Error *err)
{
    bool distills = loss->kind == LOSS_DISTILL;
    if (!suits_head(shape, loss) || loss_unit_samples(loss->kind) > limits.unit_samples ||
        (backward && !limits.trains) ||
        (distills && (limits.lessons.part != IS_TAUGHT ||
                      !suits_lessons(shape, limits.lessons, loss->teaching, loss->temperature))))
        return failure(err, "this model was not prepared for that loss");
    TRY(loss_check(loss, batch, err));
    TRY(targets_check(loss, batch, shape->labels, err));
    return distills ? check_taught(batch, loss->teaching, err) : OK;
}

Status check_teaching(const Architecture *shape, RunnerLimits limits, const Batch *batch,
                      Teaching teaching, double temperature, Error *err)
{
    if (limits.lessons.part != TEACHES ||
        !suits_lessons(shape, limits.lessons, teaching, temperature))
        return failure(err, "this model was not prepared to teach that");
    if (batch_trained_tokens(batch) > INT_MAX / (int)sizeof(float) / teaching_width(teaching))
        return failure(err, "asked for more distributions than one message can hold");
    return OK;
}
