/* From text to ids and back; tokenizer.h declares these. */
#include <assert.h>
#include <limits.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "engines/text/tokenizer_parts.h"

enum { MAX_TEXT_BYTES = 16 << 20 };

typedef Status Encoder(const Tokenizer *tokenizer, Slice text, Place place, Tokens *out,
                       Error *err);

/* Encodes the trie's tokens itself, and the stretches between them with `encode_plain`. */
static Status encode_around(const Tokenizer *tokenizer, AddedScan scan, Encoder *encode_plain,
                            Place place, Tokens *out, Error *err)
{
    for (;; place = PLACE_INSIDE) {
        Slice plain;
        int32_t id = added_scan_next(&scan, &plain);
        TRY(encode_plain(tokenizer, plain, place, out, err));
        if (id < 0)
            return OK;
        tokens_push(out, id);
    }
}

static Status encode_words(const Tokenizer *tokenizer, Slice text, Place place, Tokens *out,
                           Error *err)
{
    Pieces words = {0};
    pieces_add(&words, text);
    Status status = pipeline_run(&tokenizer->pre_tokenizer, &words, place, err);
    for (size_t i = 0; !status && i < words.n; i++)
        status = tokenizer->model.encode(&tokenizer->model, pieces_get(&words, i), out, err);
    pieces_free(&words);
    return status;
}

static Status encode_normalized(const Tokenizer *tokenizer, Slice text, Place place, Tokens *out,
                                Error *err)
{
    Pieces normal = {0};
    pieces_add(&normal, text);
    Status status = pipeline_run(&tokenizer->normalizer, &normal, place, err);
    AddedScan scan = {&tokenizer->added.normalized, slice_of(&normal.text)};
    if (!status)
        status = encode_around(tokenizer, scan, encode_words, place, out, err);
    pieces_free(&normal);
    return status;
}

static Status encode_text(const Tokenizer *tokenizer, Slice text, Place place, Tokens *out,
                          Error *err)
{
    if (text.length > MAX_TEXT_BYTES)
        return bad_input(err, "a text of %zu bytes is past the tokenizer's limit of %d",
                         text.length, MAX_TEXT_BYTES);
    size_t valid = utf8_valid_length(text);
    if (valid < text.length)
        return bad_input(err, "the text is not valid UTF-8 at byte %zu", valid);
    return encode_around(tokenizer, (AddedScan){&tokenizer->added.raw, text}, encode_normalized,
                         place, out, err);
}

Status tokenizer_encode(const Tokenizer *tokenizer, const Text *text, bool add_special, Tokens *out,
                        Error *err)
{
    bool was_cut;
    return add_special ? tokenizer_encode_truncated(tokenizer, text, INT_MAX, out, &was_cut, err)
                       : encode_text(tokenizer, slice_of(text), PLACE_TEXT_START, out, err);
}

Status tokenizer_encode_truncated(const Tokenizer *tokenizer, const Text *text, int max_tokens,
                                  Tokens *out, bool *was_cut, Error *err)
{
    const Tokens *leading = &tokenizer->post_processor.leading,
                 *trailing = &tokenizer->post_processor.trailing;
    if (max_tokens < leading->n + trailing->n)
        return bad_input(
            err, "a limit of %d tokens leaves no room for the tokenizer's %d special tokens",
            max_tokens, leading->n + trailing->n);
    int start = out->n, room = max_tokens - trailing->n;
    tokens_append(out, leading->ids, leading->n);
    TRY(encode_text(tokenizer, slice_of(text), PLACE_TEXT_START, out, err));
    *was_cut = out->n - start > room;
    if (*was_cut)
        out->n = start + room;
    tokens_append(out, trailing->ids, trailing->n);
    return OK;
}

static bool occurs_at(const Tokens *tokens, int at, const Tokens *run)
{
    return run->n > 0 && tokens->ids && tokens->n - at >= run->n &&
           memcmp(tokens->ids + at, run->ids, (size_t)run->n * sizeof *run->ids) == 0;
}

Status tokenizer_encode_prompt(const Tokenizer *tokenizer, const Text *text, Tokens *out,
                               Error *err)
{
    const Tokens *leading = &tokenizer->post_processor.leading;
    Tokens own = {0};
    Status status = encode_text(tokenizer, slice_of(text), PLACE_TEXT_START, &own, err);
    int at = 0;
    while (occurs_at(&own, at, leading))
        at += leading->n;
    tokens_append(out, leading->ids, leading->n);
    if (at < own.n)
        tokens_append(out, own.ids + at, own.n - at);
    const Tokens *trailing = &tokenizer->post_processor.trailing;
    if (tokenizer->for_encoder_decoder && !occurs_at(&own, MAX(at, own.n - trailing->n), trailing))
        tokens_append(out, trailing->ids, trailing->n);
    tokens_free(&own);
    return status;
}

Status tokenizer_encode_reply(const Tokenizer *tokenizer, const Text *text, int32_t eos,
                              Tokens *out, Error *err)
{
    assert(eos >= 0);
    /* Older Llama 2 files match EOS only after a space, so its text is removed as well as its id.
     */
    Slice reply = slice_of(text), eos_text = vocabulary_text(&tokenizer->added.vocabulary, eos);
    while (eos_text.length && slice_ends_with(reply, eos_text))
        reply.length -= eos_text.length;
    int start = out->n;
    Place place = tokenizer->for_encoder_decoder ? PLACE_TEXT_START : PLACE_REPLY_START;
    TRY(encode_text(tokenizer, reply, place, out, err));
    while (out->n > start && out->ids[out->n - 1] == eos)
        out->n--;
    tokens_push(out, eos);
    return OK;
}

/* Empty for special tokens and for ids that the tokenizer lacks. */
static Slice visible_text(const Tokenizer *tokenizer, int32_t id)
{
    const AddedToken *added = added_token_with_id(&tokenizer->added, id);
    if (added)
        return added->special ? slice_from("") : slice_of(&added->pattern);
    return vocabulary_text(&tokenizer->model.vocabulary, id);
}

static void decode(const Tokenizer *tokenizer, Slice (*text_of)(const Tokenizer *, int32_t),
                   const int32_t *ids, int n, Text *out)
{
    /* Decoders treat a text's first token apart, so a letter stands in for the prompt. */
    Slice prompt = slice_from("a");
    Pieces tokens = {0};
    pieces_add(&tokens, prompt);
    for (int i = 0; i < n; i++) {
        Slice token = text_of(tokenizer, ids[i]);
        if (token.length && !tokenizer->has_decoder)
            text_append(&tokens.text, " ", 1);
        pieces_add(&tokens, token);
    }
    Error err;
    if (pipeline_run(&tokenizer->decoder, &tokens, PLACE_TEXT_START, &err))
        log_warning("a reply was decoded only in part: %s", err.message);
    Slice text = slice_of(&tokens.text);
    size_t start = slice_starts_with(text, prompt) ? prompt.length : 0;
    if (tokenizer->for_encoder_decoder && start < text.length && text.bytes[start] == ' ')
        start++;
    slice_append(out, slice_part(text, start, text.length));
    pieces_free(&tokens);
}

void tokenizer_decode_reply(const Tokenizer *tokenizer, const int32_t *ids, int n, Text *out)
{
    decode(tokenizer, visible_text, ids, n, out);
}

void tokenizer_decode_all(const Tokenizer *tokenizer, const int32_t *ids, int n, Text *out)
{
    decode(tokenizer, tokenizer_token_text, ids, n, out);
}
