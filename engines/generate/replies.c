#include "engines/generate/replies.h"

#include "base/memory.h"
#include "engines/generate/stop_strings.h"

static void add_stop_id(Stopping *stopping, const Architecture *shape, int32_t id)
{
    if (id >= 0 && id < shape->vocabulary && !tokens_contain(&stopping->stop_ids, id))
        tokens_push(&stopping->stop_ids, id);
}

Stopping stopping_create(const Tokenizer *tokenizer, const Architecture *shape,
                         const Sampling *sampling)
{
    Stopping stopping = {tokenizer, sampling};
    for (int i = 0; i < shape->eos.n; i++)
        add_stop_id(&stopping, shape, shape->eos.ids[i]);
    for (int i = 0; i < sampling->stop_token_ids.n; i++)
        add_stop_id(&stopping, shape, sampling->stop_token_ids.ids[i]);
    add_stop_id(&stopping, shape, tokenizer_eos(tokenizer));
    /* A special token, such as <|im_end|>, never shows in the text that stop strings search. */
    for (int i = 0; i < sampling->stop.n; i++)
        add_stop_id(&stopping, shape, tokenizer_added_id(tokenizer, sampling->stop.items[i]));
    return stopping;
}

static size_t stop_tail(const Stopping *stopping, const Tokens *reply)
{
    return reply->n >= stopping->sampling->min_new_tokens
               ? stop_string_tail(stopping->tokenizer, reply, &stopping->sampling->stop)
               : 0;
}

bool reply_stops(const Stopping *stopping, const Tokens *reply)
{
    return tokens_contain(&stopping->stop_ids, reply->ids[reply->n - 1]) ||
           stop_tail(stopping, reply) > 0;
}

static void append_value(Floats *column, int room, float value)
{
    if (!column->at)
        column->at = NEW(float, room);
    column->at[column->n++] = value;
}

void reply_append(Sample *sample, int room, int32_t id, TokenStats stats)
{
    tokens_push(&sample->reply, id);
    append_value(&sample->columns[SAMPLER_LOGPROB], room, stats.logprob);
    append_value(&sample->columns[ENTROPY], room, stats.entropy);
}

void reply_copy(Sample *to, const Sample *from, int room)
{
    to->reply.n = to->columns[SAMPLER_LOGPROB].n = to->columns[ENTROPY].n = 0;
    for (int i = 0; i < from->reply.n; i++)
        reply_append(
            to, room, from->reply.ids[i],
            (TokenStats){from->columns[SAMPLER_LOGPROB].at[i], from->columns[ENTROPY].at[i]});
}

void reply_close(Sample *sample, const Stopping *stopping)
{
    Text *text = &sample->response;
    sample->truncated = !reply_stops(stopping, &sample->reply);
    text_truncate(text, 0);
    tokenizer_decode_reply(stopping->tokenizer, sample->reply.ids, sample->reply.n, text);
    size_t tail = stop_tail(stopping, &sample->reply);
    text_truncate(text, text->length - MIN(tail, text->length));
}
