#include "engines/train/micro_batch.h"

#include "engines/train/packing.h"

/* A pipeline of P ranks is idle for P - 1 micro-batches, so it gets at least this many a rank. */
enum { MICRO_BATCHES_A_STAGE = 2 };

/* Bounds both the rows and the outputs that the sample adds to those from `first` on. */
static int cost(const MicroBatches *micro, int first, int index)
{
    const Sample *samples = micro->batch->samples, *sample = &samples[index];
    if (sample->places.n)
        return MAX(sample->prompt.n, sample->places.n + micro->model->shape.orders_sentences);
    return MAX(1, (shares_prompt(micro->model, samples + first, sample) ? 0 : sample->prompt.n) +
                      sample->reply.n);
}

static int64_t cost_of_all(const MicroBatches *micro, int first, Share samples)
{
    int64_t tokens = 0;
    for (int i = samples.first; i < samples.first + samples.count; i++)
        tokens += cost(micro, first, i);
    return tokens;
}

static int end_of_micro_batch(const MicroBatches *micro, int first, int end, int64_t max_tokens)
{
    int64_t tokens = 0;
    for (int i = 0; i < end - first; i++) {
        tokens += cost(micro, first, first + i);
        if (tokens > max_tokens && i >= micro->unit)
            return first + i - i % micro->unit;
    }
    return end;
}

static int count_micro_batches(const MicroBatches *micro, int first, int end, int64_t max_tokens)
{
    int count = 0;
    for (; first < end; count++)
        first = end_of_micro_batch(micro, first, end, max_tokens);
    return count;
}

/* The lowest limit that needs no more micro-batches, so that the last is not a sliver. */
static int64_t even_limit(const MicroBatches *micro, int first, int end, int64_t max_tokens)
{
    int count = count_micro_batches(micro, first, end, max_tokens);
    for (int64_t too_low = 0; too_low + 1 < max_tokens;) {
        int64_t middle = (too_low + max_tokens) / 2;
        *(count_micro_batches(micro, first, end, middle) > count ? &too_low : &max_tokens) = middle;
    }
    return max_tokens;
}

static Tokens cut_share(const MicroBatches *micro, int first, int end)
{
    int64_t max_tokens = micro->max_tokens, stages = micro->model->mesh->layout.pipeline;
    if (stages > 1)
        max_tokens =
            MIN(max_tokens, CEIL_DIV(cost_of_all(micro, first, (Share){first, end - first}),
                                     MICRO_BATCHES_A_STAGE * stages));
    max_tokens = even_limit(micro, first, end, max_tokens);
    Tokens cuts = {0};
    tokens_push(&cuts, first);
    while (first < end)
        tokens_push(&cuts, first = end_of_micro_batch(micro, first, end, max_tokens));
    return cuts;
}

void micro_batches_cut(MicroBatches *micro)
{
    const Mesh *mesh = micro->model->mesh;
    int n = micro->batch->n, ranks = mesh->data.size;
    int64_t total = cost_of_all(micro, 0, (Share){0, n}), given = 0;
    micro->count = 1;
    for (int rank = 0, first = 0, end = 0; rank < ranks; rank++, first = end) {
        /* A unit goes to the rank whose share has its middle. */
        for (; end < n; end += micro->unit) {
            int64_t more = cost_of_all(micro, 0, (Share){end, micro->unit});
            if ((2 * given + more) * ranks > 2 * total * (rank + 1))
                break;
            given += more;
        }
        Tokens cuts = cut_share(micro, first, end);
        /* From ZeRO-2 on, or to exchange rows with experts, the replicas meet in every micro-batch.
         */
        if (rank == mesh->data.rank || mesh->layout.zero >= 2 ||
            parallel_expert_peers(mesh->layout) > 1)
            micro->count = MAX(micro->count, cuts.n - 1);
        if (rank == mesh->data.rank)
            micro->cuts = cuts;
        else
            tokens_free(&cuts);
    }
}

void micro_batches_pack(MicroBatches *micro, int index)
{
    const int32_t *cuts = micro->cuts.ids;
    bool is_empty = index >= micro->cuts.n - 1;
    micro->samples = is_empty ? micro->batch->samples : micro->batch->samples + cuts[index];
    micro->n = is_empty ? 0 : cuts[index + 1] - cuts[index];
    pack_samples(micro);
}

void micro_batches_free(MicroBatches *micro)
{
    packed_free(&micro->packed);
    tokens_free(&micro->cuts);
    tokens_free(&micro->targets);
    tokens_free(&micro->owners);
    tokens_free(&micro->places);
}
