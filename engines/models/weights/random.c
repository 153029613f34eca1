/* Weights that are drawn, not read. */
#include <math.h>

#include "base/random.h"
#include "engines/models/weights.h"
#include "engines/models/weights/streaming.h"

typedef struct {
    uint64_t key;
    float mean, deviation;
    int threads;
} Distribution;

static Status draw(void *context, size_t first, size_t count, float *values, Error *err UNUSED)
{
    const Distribution *d = context;
#pragma omp parallel for num_threads(d->threads) if (count >= 65536)
    for (size_t i = 0; i < count; i++)
        values[i] = d->mean + d->deviation * random_normal(d->key, first + i);
    return OK;
}

/* `index` counts the stored tensors before this one. */
static Distribution distribution_of(const Model *model, const Param *param, const Segment *segment,
                                    uint64_t seed, int64_t index)
{
    float deviation = segment->deviation ? segment->deviation : model->shape.init_deviation;
    return (Distribution){random_key(seed, STREAM_WEIGHTS, index), param->kind == PARAM_GAIN,
                          param->kind == PARAM_MATRIX ? deviation : 0, model->device->threads};
}

void weights_randomize(Model *model, uint64_t seed)
{
    int64_t tensors = 0;
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *param = model->params[i];
        for (int s = 0; s < param->n_segments && param_is_stored(model, param); s++) {
            Distribution distribution =
                distribution_of(model, param, &param->segments[s], seed, tensors++);
            if (!param_is_filled(model, param))
                segment_import(model, param, &param->segments[s], draw, &distribution, NULL);
        }
    }
    model_round_master(model);
}

Status weights_stream_random(const Model *model, uint64_t seed, const Param *param,
                             const Segment *segment, SegmentSink sink, Error *err)
{
    int64_t index = segment - param->segments;
    for (size_t i = 0; model->params[i] != param; i++)
        index += param_is_stored(model, model->params[i]) ? model->params[i]->n_segments : 0;
    Distribution distribution = distribution_of(model, param, segment, seed, index);
    return segment_stream(param, segment, draw, &distribution, sink, err);
}

/* Whether there are any. Their numbers count down from below those of a score head and of LoRA. */
static bool draw_new_params(const Model *model, uint64_t seed)
{
    bool any = false;
    for (size_t i = 0; i < model->n_params; i++) {
        const Param *param = model->params[i];
        for (int s = 0; s < param->n_segments && param->is_new && !param_is_filled(model, param);
             s++) {
            const Segment *segment = &param->segments[s];
            Distribution distribution =
                distribution_of(model, param, segment, seed, -3 - (int64_t)i * MAX_SEGMENTS - s);
            segment_import(model, param, segment, draw, &distribution, NULL);
            any = true;
        }
    }
    return any;
}

void weights_start_head(Model *model, uint64_t seed)
{
    if (draw_new_params(model, seed))
        model_round_master(model);
    if (model->shape.new_head != HEAD_RANDOM)
        return;
    /* The deviation of Stiennon et al. 2020, which gives scores of about unit size. */
    Distribution distribution = {random_key(seed, STREAM_WEIGHTS, -1), 0,
                                 1 / sqrtf((float)model->shape.width + 1), 1};
    const Param *head = param_of(model->head.weight);
    segment_import(model, head, &head->segments[0], draw, &distribution, NULL);
    model_round_master(model);
}
