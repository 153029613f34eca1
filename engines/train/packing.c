#include "engines/train/packing.h"

#include "base/random.h"

/* Dropout gives each sample masks of its own. */
bool shares_prompt(const Model *model, const Sample *first, const Sample *sample)
{
    return architecture_is_causal(&model->shape) && !model_has_dropout(model) && sample > first &&
           !sample->documents.n && !sample[-1].documents.n &&
           tokens_equal(&sample->prompt, &sample[-1].prompt);
}

static int32_t token_at(const Sample *sample, int at)
{
    return at < sample->prompt.n ? sample->prompt.ids[at]
                                 : sample->reply.ids[at - sample->prompt.n];
}

/* As in transformers: an encoder's first token, a decoder's last that is not its pad token. */
static int classifier_position(const Architecture *shape, const Sample *sample)
{
    for (int at = sample->prompt.n + sample->reply.n - 1; at > 0 && architecture_is_causal(shape);
         at--)
        if (token_at(sample, at) != shape->pad)
            return at;
    return 0;
}

static void add_row(MicroBatches *micro, int32_t id, bool is_second_type, uint64_t key)
{
    Packed *packed = &micro->packed;
    if (model_has_dropout(micro->model)) {
        RESERVE(packed->keys, packed->key_capacity, (size_t)packed->ids.n + 1);
        packed->keys[packed->ids.n] = key;
    }
    if (micro->model->shape.token_types > 1)
        tokens_push(&packed->types, is_second_type);
    packed_extend(packed, &id, 1);
}

/* Adds the sample's positions from `first` to before `end` to the open span. */
static void add_rows(MicroBatches *micro, const Sample *sample, int first, int end)
{
    Packed *packed = &micro->packed;
    const Architecture *shape = &micro->model->shape;
    const Tokens *starts = &sample->documents;
    int document = 0, n_prompt = sample->prompt.n;
    bool drops = model_has_dropout(micro->model);
    for (int at = first; at < end; at++) {
        while (document < starts->n && starts->ids[document] <= at)
            document++;
        int start = document ? starts->ids[document - 1] : 0;
        if (document && at == start && sample->resets_attention)
            packed_open_span(packed, 0, 0);
        /* A decoder of its own reads each token one position late. */
        int32_t id = !shape->encoder_blocks || at < n_prompt ? token_at(sample, at)
                     : at == n_prompt                        ? shape->decoder_start
                                                             : token_at(sample, at - 1);
        add_row(micro, id, sample->second_segment && at >= sample->second_segment,
                drops ? random_bits(sample->key, (uint64_t)at) : 0);
        packed->positions.ids[packed->ids.n - 1] = sample->resets_positions ? at - start : at;
    }
}

static void add_output(MicroBatches *micro, const Sample *sample, int row, int place)
{
    tokens_push(&micro->packed.outputs, row);
    if (micro->reading != READ_REPLY)
        return;
    tokens_push(&micro->targets, place < 0 ? 0 : sample->reply.ids[place]);
    tokens_push(&micro->owners, (int)(sample - micro->samples));
    tokens_push(&micro->places, place);
}

static void pack_masked(MicroBatches *micro, const Sample *sample, int prompt_row)
{
    for (int place = 0; place < sample->places.n; place++)
        if (sample_trains(sample, place))
            add_output(micro, sample, prompt_row + sample->places.ids[place], place);
    if (micro->model->shape.orders_sentences && sample->targets.n)
        add_output(micro, sample, prompt_row, -1);
}

static void pack_reply(MicroBatches *micro, const Sample *sample, int prompt_row, bool shared)
{
    Packed *packed = &micro->packed;
    const Architecture *shape = &micro->model->shape;
    bool has_encoder = shape->encoder_blocks;
    int n_prompt = sample->prompt.n, reply_row = packed->ids.n;
    int first = n_prompt - !has_encoder, last = first + sample->reply.n - 1;
    if (micro->reading == READ_SEQUENCE)
        first = last = classifier_position(shape, sample);
    while (micro->reading == READ_REPLY && last > first && !sample_trains(sample, last - first))
        last--;

    /* A decoder needs nothing past its last output. */
    int end = architecture_is_causal(shape) ? last + 1 : n_prompt + sample->reply.n;
    if (end > n_prompt && (shared || has_encoder))
        packed_open_reply(packed, n_prompt, prompt_row);
    add_rows(micro, sample, n_prompt, end);
    for (int at = first; at <= last; at++)
        if (micro->reading == READ_SEQUENCE || sample_trains(sample, at - first))
            add_output(micro, sample, at < n_prompt ? prompt_row + at : reply_row + at - n_prompt,
                       at - first);
}

static void add_padding_row(MicroBatches *micro)
{
    add_row(micro, 0, false, 0);
    micro->packed.uses.ids[micro->packed.uses.n - 1] = 0;
}

/* With tokens that stand alone; at least one if `needs_one`. */
static void pad_prompts(MicroBatches *micro, int reply_rows, bool needs_one)
{
    Packed *packed = &micro->packed;
    int ranks = micro->model->mesh->sequence.size;
    for (; needs_one || !packed->ids.n || (packed->ids.n - reply_rows) % ranks; needs_one = false) {
        packed_open_span(packed, 0, 0);
        add_padding_row(micro);
    }
}

/* With one reply to the last row, which is a prompt of padding. */
static void pad_replies(MicroBatches *micro, int missing)
{
    if (missing)
        packed_open_reply(&micro->packed, 1, micro->packed.ids.n - 1);
    for (int i = 0; i < missing; i++)
        add_padding_row(micro);
}

/* With outputs that get no gradient. */
static void pad_outputs(MicroBatches *micro)
{
    Packed *packed = &micro->packed;
    int ranks = micro->model->mesh->sequence.size;
    int row = packed->outputs.n ? packed->outputs.ids[0] : packed->ids.n - 1;
    micro->n_outputs = packed->outputs.n;
    while (!packed->outputs.n || packed->outputs.n % ranks) {
        tokens_push(&packed->outputs, row);
        tokens_push(&micro->targets, 0);
    }
}

/* Until rows and outputs divide among the sequence ranks. An encoder's rows and its decoder's
 * must each divide. */
static void pad(MicroBatches *micro)
{
    int ranks = micro->model->mesh->sequence.size, reply_rows = 0, missing = 0;
    if (micro->model->shape.encoder_blocks) {
        reply_rows = packed_reply_rows(&micro->packed);
        missing = ROUND_UP(MAX(reply_rows, 1), ranks) - reply_rows;
    }
    pad_prompts(micro, reply_rows, missing > 0);
    pad_replies(micro, missing);
    pad_outputs(micro);
}

void pack_samples(MicroBatches *micro)
{
    packed_clear(&micro->packed);
    micro->targets.n = micro->owners.n = micro->places.n = 0;
    for (int i = 0, prompt_row = 0; i < micro->n; i++) {
        const Sample *sample = &micro->samples[i];
        bool follows = shares_prompt(micro->model, micro->samples, sample);
        bool leads = i + 1 < micro->n && shares_prompt(micro->model, micro->samples, sample + 1);
        if (!follows) {
            prompt_row = micro->packed.ids.n;
            packed_open_span(&micro->packed, 0, 0);
            add_rows(micro, sample, 0, sample->prompt.n);
        }
        for (int row = prompt_row; follows && row < prompt_row + sample->prompt.n; row++)
            micro->packed.uses.ids[row]++;
        if (sample->places.n)
            pack_masked(micro, sample, prompt_row);
        else
            pack_reply(micro, sample, prompt_row, follows || leads);
    }
    pad(micro);
}
