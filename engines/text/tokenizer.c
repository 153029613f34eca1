#include "engines/text/tokenizer.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/log.h"
#include "base/memory.h"
#include "engines/store/locate.h"
#include "engines/text/added_tokens.h"
#include "engines/text/post_processor.h"
#include "engines/text/tokenizer_files.h"
#include "engines/text/word_model.h"

enum { MAX_TEXT_BYTES = 16 << 20 };

struct Tokenizer {
    AddedTokens added;
    Pipeline normalizer, pre_tokenizer, decoder;
    WordModel model;
    PostProcessor post_processor;
    int32_t bos, eos, pad, mask;
    bool has_decoder, for_encoder_decoder;
    Text leading_text; /* Of the post-processor's leading tokens. */
    ChatTemplate *chat_template;
};

/* "first" asks whether a piece began at offset 0, and offsets are not traced through stages. */
static Status check_metaspace(const Tokenizer *tokenizer, Error *err)
{
    for (size_t i = tokenizer->normalizer.n ? 0 : 1; i < tokenizer->pre_tokenizer.n; i++)
        if (string_is(
                json_member_string(tokenizer->pre_tokenizer.stages[i].options, "prepend_scheme"),
                "first"))
            return bad_input(err, "pre_tokenizer Metaspace: prepend_scheme 'first' is not "
                                  "supported after another stage");
    return OK;
}

static Status read_description(Tokenizer *tokenizer, const json_t *file, Error *err)
{
    static const char *const versions[] = {"1.0", NULL};
    /* Truncation and padding record the last call before saving; callers here set their own. */
    static const Option known[] = {{"version", OPTION_STRING, .choices = versions},
                                   {"truncation", OPTION_OBJECT},
                                   {"padding", OPTION_OBJECT},
                                   {"added_tokens", OPTION_LIST},
                                   {"normalizer", OPTION_OBJECT},
                                   {"pre_tokenizer", OPTION_OBJECT},
                                   {"model", OPTION_OBJECT, REQUIRED},
                                   {"post_processor", OPTION_OBJECT},
                                   {"decoder", OPTION_OBJECT},
                                   {0}};
    TRY(options_check(file, known, err));
    TRY(word_model_load(&tokenizer->model, option_get(file, "model"), err));
    TRY(pipeline_load(&tokenizer->normalizer, &normalizer_family, file, err));
    TRY(pipeline_load(&tokenizer->pre_tokenizer, &pre_tokenizer_family, file, err));
    TRY(pipeline_load(&tokenizer->decoder, &decoder_family, file, err));
    tokenizer->has_decoder = option_get(file, "decoder");
    TRY(check_metaspace(tokenizer, err));
    TRY(added_tokens_load(&tokenizer->added, option_get(file, "added_tokens"),
                          &tokenizer->model.vocabulary, err));
    return post_processor_load(&tokenizer->post_processor, file, tokenizer_size(tokenizer), err);
}

Slice tokenizer_token_text(const Tokenizer *tokenizer, int32_t id)
{
    Slice text = vocabulary_text(&tokenizer->added.vocabulary, id);
    return text.length ? text : vocabulary_text(&tokenizer->model.vocabulary, id);
}

static void load_chat_template(Tokenizer *tokenizer, const json_t *settings, const char *folder)
{
    const Tokens *leading = &tokenizer->post_processor.leading;
    for (int i = 0; i < leading->n; i++)
        slice_append(&tokenizer->leading_text, tokenizer_token_text(tokenizer, leading->ids[i]));
    int32_t eos =
        tokenizer->eos < 0 ? tokenizer_files_model_token(folder, "eos_token_id") : tokenizer->eos;
    tokenizer->chat_template =
        chat_template_load(folder, settings, slice_of(&tokenizer->leading_text),
                           eos < 0 ? slice_from("") : tokenizer_token_text(tokenizer, eos));
}

static Status read_folder(Tokenizer *tokenizer, TokenizerFiles *files, const char *folder,
                          Error *err)
{
    AddedTokens *added = &tokenizer->added;
    TRY(tokenizer_files_read(files, folder, err));
    if (read_description(tokenizer, files->description, err))
        return error_wrap(BAD_INPUT, err, "%s", files->path.text);
    if (added_tokens_complete(added, files->settings, &tokenizer->model.vocabulary, err) ||
        added_tokens_index(added, &tokenizer->normalizer, err))
        return error_wrap(BAD_INPUT, err, "the tokenizer in %s", folder);
    tokenizer->eos =
        vocabulary_id(&added->vocabulary, token_content(option_get(files->settings, "eos_token")));
    tokenizer->pad =
        vocabulary_id(&added->vocabulary, token_content(option_get(files->settings, "pad_token")));
    tokenizer->mask =
        vocabulary_id(&added->vocabulary, token_content(option_get(files->settings, "mask_token")));
    tokenizer->bos =
        vocabulary_id(&added->vocabulary, token_content(option_get(files->settings, "bos_token")));
    if (tokenizer->bos < 0)
        tokenizer->bos = tokenizer_files_model_token(folder, "bos_token_id");
    tokenizer->for_encoder_decoder = tokenizer_files_encoder_decoder(folder);
    load_chat_template(tokenizer, files->settings, folder);
    return OK;
}

Status tokenizer_load(Tokenizer **out, const char *folder, Error *err)
{
    Tokenizer *tokenizer = NEW(Tokenizer, 1);
    TokenizerFiles files = {0};
    Status status = read_folder(tokenizer, &files, model_tokenizer_folder(folder).text, err);
    tokenizer_files_free(&files);
    if (status)
        tokenizer_destroy(tokenizer);
    *out = status ? NULL : tokenizer;
    return status;
}

void tokenizer_destroy(Tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    added_tokens_free(&tokenizer->added);
    pipeline_free(&tokenizer->normalizer);
    pipeline_free(&tokenizer->pre_tokenizer);
    pipeline_free(&tokenizer->decoder);
    word_model_free(&tokenizer->model);
    post_processor_free(&tokenizer->post_processor);
    text_free(&tokenizer->leading_text);
    chat_template_destroy(tokenizer->chat_template);
    free(tokenizer);
}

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
    return run->n > 0 && tokens->n - at >= run->n &&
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

const Tokens *tokenizer_leading_ids(const Tokenizer *tokenizer)
{
    return &tokenizer->post_processor.leading;
}

const Tokens *tokenizer_trailing_ids(const Tokenizer *tokenizer)
{
    return &tokenizer->post_processor.trailing;
}

const PairLayout *tokenizer_pair_layout(const Tokenizer *tokenizer)
{
    return tokenizer->post_processor.refuses_pairs ? NULL : &tokenizer->post_processor.pair;
}

bool tokenizer_is_for_encoder_decoder(const Tokenizer *tokenizer)
{
    return tokenizer->for_encoder_decoder;
}

Slice tokenizer_without_leading(const Tokenizer *tokenizer, Slice text)
{
    Slice leading = slice_of(&tokenizer->leading_text);
    while (leading.length && slice_starts_with(text, leading))
        text = slice_part(text, leading.length, text.length);
    return text;
}

int32_t tokenizer_find_special(const Tokenizer *tokenizer, Slice text, Slice *found)
{
    int32_t first = -1;
    for (size_t i = 0; i < tokenizer->added.vocabulary.n; i++) {
        const AddedToken *token = &tokenizer->added.tokens[i];
        Slice own = tokenizer_token_text(tokenizer, token->id);
        own.bytes = token->special ? memmem(text.bytes, text.length, own.bytes, own.length) : NULL;
        if (own.bytes && (first < 0 || own.bytes < found->bytes ||
                          (own.bytes == found->bytes && own.length > found->length))) {
            first = token->id;
            *found = own;
        }
    }
    return first;
}

int tokenizer_size(const Tokenizer *tokenizer)
{
    return (int)MAX(tokenizer->model.vocabulary.n_ids, tokenizer->added.vocabulary.n_ids);
}

int32_t tokenizer_bos(const Tokenizer *tokenizer)
{
    return tokenizer->bos;
}

int32_t tokenizer_eos(const Tokenizer *tokenizer)
{
    return tokenizer->eos;
}

int32_t tokenizer_pad(const Tokenizer *tokenizer)
{
    return tokenizer->pad;
}

int32_t tokenizer_mask(const Tokenizer *tokenizer)
{
    int32_t id = tokenizer->mask >= 0 ? tokenizer->mask : tokenizer_added_id(tokenizer, "[MASK]");
    return id >= 0 ? id : tokenizer_added_id(tokenizer, "<mask>");
}

bool tokenizer_is_special(const Tokenizer *tokenizer, int32_t id)
{
    const AddedToken *added = added_token_with_id(&tokenizer->added, id);
    return added && added->special;
}

int32_t tokenizer_added_id(const Tokenizer *tokenizer, const char *text)
{
    return vocabulary_id(&tokenizer->added.vocabulary, slice_from(text));
}

void tokenizer_sentinels(const Tokenizer *tokenizer, Tokens *out)
{
    for (int i = 0;; i++) {
        char name[32];
        snprintf(name, sizeof name, "<extra_id_%d>", i);
        int32_t id = tokenizer_added_id(tokenizer, name);
        if (id < 0)
            id = vocabulary_id(&tokenizer->model.vocabulary, slice_from(name));
        if (id < 0)
            return;
        tokens_push(out, id);
    }
}

bool tokenizer_has_chat_template(const Tokenizer *tokenizer)
{
    return !chat_template_is_plain(tokenizer->chat_template);
}

ChatTemplate *tokenizer_chat_template(const Tokenizer *tokenizer)
{
    return tokenizer->chat_template;
}

uint64_t tokenizer_fingerprint(const Tokenizer *tokenizer)
{
    uint64_t hash = 0;
    for (int32_t id = 0; id < tokenizer_size(tokenizer); id++) {
        Slice text = tokenizer_token_text(tokenizer, id);
        hash = XXH3_64bits_withSeed(text.bytes, text.length, hash);
    }
    return hash;
}
