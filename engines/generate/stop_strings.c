#include "engines/generate/stop_strings.h"

#include <string.h>

#include "base/memory.h"

/* A window may start inside a character, which garbles at most this many decoded bytes. */
enum { GARBLED_BYTES = 12 };

size_t stop_string_tail(const Tokenizer *tokenizer, const Tokens *reply, const StringList *stops)
{
    size_t longest = 0;
    for (int i = 0; i < stops->n; i++)
        longest = MAX(longest, strlen(stops->items[i]));
    if (!longest)
        return 0;

    /* Decoding only the reply's end keeps a long reply linear. */
    Text before = {0}, now = text_from("", 0);
    int window = 4, first;
    do {
        window *= 2;
        first = MAX(0, reply->n - window);
        text_truncate(&before, 0);
        tokenizer_decode_reply(tokenizer, reply->ids + first, reply->n - 1 - first, &before);
    } while (first > 0 && before.length < longest + 2 * (size_t)GARBLED_BYTES);
    tokenizer_decode_reply(tokenizer, reply->ids + first, reply->n - first, &now);
    size_t old = 0, tail = 0;
    while (old < MIN(before.length, now.length) && before.data[old] == now.data[old])
        old++;

    for (int i = 0; i < stops->n; i++) {
        size_t length = strlen(stops->items[i]), from = old >= length ? old - length + 1 : 0;
        const char *match =
            length ? memmem(now.data + from, now.length - from, stops->items[i], length) : NULL;
        if (match)
            tail = MAX(tail, (size_t)(now.data + now.length - match));
    }
    text_free(&before);
    text_free(&now);
    return tail;
}
