#include "engines/train/micro_batch.h"

static bool shares_prompt(const MicroBatches *micro, const Sample *sample)
{
    return architecture_is_causal(micro->shape) && sample > micro->samples &&
           tokens_equal(&sample->prompt, &sample[-1].prompt);
}

/* Bounds both the rows and the outputs that the sample adds. */
static int cost(const MicroBatches *micro, const Sample *sample)
{
    return MAX(1, (shares_prompt(micro, sample) ? 0 : sample->prompt.n) + sample->reply.n);
}

static int samples_that_fit(const MicroBatches *micro, int available)
{
    int64_t tokens = 0;
    for (int i = 0; i < available; i++) {
        tokens += cost(micro, &micro->samples[i]);
        if (tokens > micro->max_tokens && i >= micro->unit)
            return i - i % micro->unit;
    }
    return available;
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
        first = last = classifier_position(micro->shape, sample);
    while (micro->reading == READ_REPLY && last > first && !sample_trains(sample, last - first))
        last--;

    /* A decoder needs nothing past its last output. */
    int needed = architecture_is_causal(micro->shape) ? last + 1 - n_prompt : sample->reply.n;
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
        bool follows = shares_prompt(micro, sample);
        bool leads = i + 1 < micro->n && shares_prompt(micro, sample + 1);
        if (!follows) {
            prompt_row = micro->packed.ids.n;
            packed_open_span(&micro->packed, 0, 0);
            packed_extend(&micro->packed, sample->prompt.ids, sample->prompt.n);
        }
        pack_reply(micro, sample, prompt_row, follows || leads);
    }
}

bool micro_batches_next(MicroBatches *micro, const Batch *batch)
{
    int done = micro->samples ? (int)(micro->samples - batch->samples) + micro->n : 0;
    if (done == batch->n) {
        packed_free(&micro->packed);
        tokens_free(&micro->targets);
        tokens_free(&micro->owners);
        tokens_free(&micro->places);
        return false;
    }
    micro->samples = batch->samples + done;
    micro->n = samples_that_fit(micro, batch->n - done);
    pack(micro);
    return true;
}
