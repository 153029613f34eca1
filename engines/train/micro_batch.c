#include "engines/train/micro_batch.h"

/* A pipeline of P ranks is idle for P - 1 micro-batches, so it gets at least this many a rank. */
enum { MICRO_BATCHES_A_STAGE = 2 };

static bool shares_prompt(const MicroBatches *micro, const Sample *first, const Sample *sample)
{
    return architecture_is_causal(&micro->model->shape) && sample > first &&
           tokens_equal(&sample->prompt, &sample[-1].prompt);
}

/* Bounds both the rows and the outputs that the sample adds to those from `first` on. */
static int cost(const MicroBatches *micro, int first, int index)
{
    const Sample *samples = micro->batch->samples, *sample = &samples[index];
    return MAX(1, (shares_prompt(micro, samples + first, sample) ? 0 : sample->prompt.n) +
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
        /* From ZeRO-2 on, the replicas meet in every micro-batch. */
        if (rank == mesh->data.rank || mesh->layout.zero >= 2)
            micro->count = MAX(micro->count, cuts.n - 1);
        if (rank == mesh->data.rank)
            micro->cuts = cuts;
        else
            tokens_free(&cuts);
    }
}

/* As in transformers: an encoder's first token, a decoder's last that is not its pad token. */
static int classifier_position(const Architecture *shape, const Sample *sample)
{
    int n_prompt = sample->prompt.n;
    for (int at = n_prompt + sample->reply.n - 1; at > 0 && architecture_is_causal(shape); at--)
        if ((at < n_prompt ? sample->prompt.ids[at] : sample->reply.ids[at - n_prompt]) !=
            shape->pad)
            return at;
    return 0;
}

static void pack_reply(MicroBatches *micro, const Sample *sample, int prompt_row, bool shared)
{
    Packed *packed = &micro->packed;
    int n_prompt = sample->prompt.n, reply_row = packed->ids.n;
    int first = n_prompt - 1, last = n_prompt + sample->reply.n - 2;
    if (micro->reading == READ_SEQUENCE)
        first = last = classifier_position(&micro->model->shape, sample);
    while (micro->reading == READ_REPLY && last > first && !sample_trains(sample, last - first))
        last--;

    /* A decoder needs nothing past its last output. */
    int needed =
        architecture_is_causal(&micro->model->shape) ? last + 1 - n_prompt : sample->reply.n;
    if (needed > 0 && shared)
        packed_open_span(packed, n_prompt, prompt_row);
    if (needed > 0)
        packed_extend(packed, sample->reply.ids, needed);
    for (int at = first; at <= last; at++) {
        if (micro->reading == READ_REPLY) {
            if (!sample_trains(sample, at - first))
                continue;
            tokens_push(&micro->targets, sample->reply.ids[at - first]);
            tokens_push(&micro->owners, (int)(sample - micro->samples));
            tokens_push(&micro->places, at - first);
        }
        tokens_push(&packed->outputs, at < n_prompt ? prompt_row + at : reply_row + at - n_prompt);
    }
}

static void pack(MicroBatches *micro)
{
    packed_clear(&micro->packed);
    micro->targets.n = micro->owners.n = micro->places.n = 0;
    for (int i = 0, prompt_row = 0; i < micro->n; i++) {
        const Sample *sample = &micro->samples[i];
        bool follows = shares_prompt(micro, micro->samples, sample);
        bool leads = i + 1 < micro->n && shares_prompt(micro, micro->samples, sample + 1);
        if (!follows) {
            prompt_row = micro->packed.ids.n;
            packed_open_span(&micro->packed, 0, 0);
            packed_extend(&micro->packed, sample->prompt.ids, sample->prompt.n);
        }
        pack_reply(micro, sample, prompt_row, follows || leads);
    }
}

/* With tokens that stand alone, and outputs that get no gradient. */
static void pad(MicroBatches *micro)
{
    Packed *packed = &micro->packed;
    int ranks = micro->model->mesh->sequence.size;
    micro->n_outputs = packed->outputs.n;
    while (!packed->ids.n || packed->ids.n % ranks) {
        packed_open_span(packed, 0, 0);
        packed_extend(packed, &(int32_t){0}, 1);
    }
    while (!packed->outputs.n || packed->outputs.n % ranks) {
        tokens_push(&packed->outputs, 0);
        tokens_push(&micro->targets, 0);
    }
}

void micro_batches_pack(MicroBatches *micro, int index)
{
    const int32_t *cuts = micro->cuts.ids;
    bool is_empty = index >= micro->cuts.n - 1;
    micro->samples = is_empty ? micro->batch->samples : micro->batch->samples + cuts[index];
    micro->n = is_empty ? 0 : cuts[index + 1] - cuts[index];
    pack(micro);
    pad(micro);
}

void micro_batches_free(MicroBatches *micro)
{
    packed_free(&micro->packed);
    tokens_free(&micro->cuts);
    tokens_free(&micro->targets);
    tokens_free(&micro->owners);
    tokens_free(&micro->places);
}
