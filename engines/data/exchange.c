/* The prompt that two replies hold in common. */
#include <ctype.h>

#include "base/memory.h"
#include "engines/data/shape.h"

void exchange_free(Exchange *exchange)
{
    json_decref(exchange->prompt.value);
    for (int i = 0; i < exchange->n_replies; i++)
        json_decref(exchange->replies[i].value);
}

/* Where the texts part, moved back to the start of that word and of the space before it. */
static size_t end_of_shared_words(Slice a, Slice b)
{
    size_t n = slice_shared_length(a, b);
    n = utf8_valid_length(slice_part(a, 0, n));
    bool in_word = (n < a.length && isalnum((unsigned char)a.bytes[n])) ||
                   (n < b.length && isalnum((unsigned char)b.bytes[n]));
    while (in_word && n && isalnum((unsigned char)a.bytes[n - 1]))
        n--;
    return n && a.bytes[n - 1] == ' ' ? n - 1 : n;
}

/* 0 if there is no prompt. */
static size_t prompt_length(Slice a, Slice b)
{
    if (!is_transcript(a))
        return end_of_shared_words(a, b);
    size_t n = transcript_prompt_length(slice_part(a, 0, slice_shared_length(a, b)));
    Slice question = slice_from(HUMAN_LABEL);
    bool part_early = slice_find(slice_part(a, n, a.length), question) ||
                      slice_find(slice_part(b, n, b.length), question);
    return part_early ? 0 : n;
}

static void split_texts(Exchange *exchange, Slice other)
{
    Slice first = field_text(exchange->replies[0]);
    /* One transcript shows where its prompt ends; other texts do so only together. */
    size_t n =
        prompt_length(first, exchange->n_replies == 1 && is_transcript(first) ? first : other);
    if (!skip_spaces_back(first, n))
        return;
    exchange->prompt.value = json_stringn(first.bytes, n);
    for (int i = 0; i < exchange->n_replies; i++) {
        Slice whole = field_text(exchange->replies[i]);
        json_t *rest = json_stringn(whole.bytes + n, whole.length - n);
        json_decref(exchange->replies[i].value);
        exchange->replies[i].value = rest;
    }
}

Exchange shape_exchange(const Shape *shape, int better, int worse)
{
    Exchange exchange = {shape->prompt};
    json_incref(exchange.prompt.value);
    const int places[] = {better, worse};
    for (; exchange.n_replies < MIN(shape->n_replies, worse < 0 ? 1 : 2); exchange.n_replies++) {
        Field *reply = &exchange.replies[exchange.n_replies];
        *reply = shape->replies[places[exchange.n_replies]].field;
        json_incref(reply->value);
    }
    if (exchange.prompt.value)
        return exchange;
    Field first = exchange.replies[0];
    exchange.prompt.name = first.name;
    if (json_array_size(first.value) > 1) {
        exchange.prompt.value = json_copy(first.value);
        json_array_remove(exchange.prompt.value, json_array_size(first.value) - 1);
    } else if (json_is_string(first.value)) {
        int other = worse < 0 ? shape->n_replies - 1 : worse;
        split_texts(&exchange,
                    other == better ? slice_from("") : field_text(shape->replies[other].field));
    }
    return exchange;
}
