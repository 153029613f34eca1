#include "engines/text/unigram.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "engines/text/options.h"

enum { UNKNOWN_PENALTY = 10 }; /* Below the lowest score. */

enum { HASH_BITS = 23 };

/* Of some bytes and one more. */
static uint64_t extended_hash(uint64_t hash, char byte)
{
    return (hash + (unsigned char)byte + 1) * 0x9E3779B97F4A7C15U;
}

static void mark_beginnings(Unigram *unigram, Slice token)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < token.length; i++) {
        hash = extended_hash(hash, token.bytes[i]);
        uint64_t bit = hash >> (64 - HASH_BITS);
        unigram->beginnings[bit / 64] |= 1ULL << bit % 64;
    }
}

static bool may_begin_token(const Unigram *unigram, uint64_t hash)
{
    uint64_t bit = hash >> (64 - HASH_BITS);
    return unigram->beginnings[bit / 64] >> bit % 64 & 1;
}

/* `tokenizers` reads a number by rounding its digits, then dividing by a power of ten, so it can
 * miss the nearest double. That last bit decides between "aa" + "a" and "a" + "aa". */
static double as_tokenizers_reads(double score)
{
    char text[32];
    int digits = DBL_DIG;
    do
        snprintf(text, sizeof text, "%.*e", digits - 1, fabs(score));
    while (strtod(text, NULL) != fabs(score) && ++digits <= DBL_DECIMAL_DIG);
    if (digits == DBL_DIG)
        return score;
    uint64_t whole = 0;
    const char *at = text;
    for (; *at != 'e'; at++)
        if (isdigit((unsigned char)*at))
            whole = 10 * whole + (uint64_t)(*at - '0');
    long decimals = digits - 1 - strtol(at + 1, NULL, 10);
    return copysign((double)whole / pow(10, (double)decimals), score);
}

Status unigram_load(WordModel *model, const json_t *options, Error *err)
{
    const json_t *entries = option_get(options, "vocab");
    size_t n = json_array_size(entries);
    Unigram *unigram = &model->unigram;
    *unigram = (Unigram){NEW(double, n), NEW(uint64_t, (1 << HASH_BITS) / 64),
                         .unknown = option_count(options, "unk_id", -1)};
    if (unigram->unknown >= 0 && (size_t)unigram->unknown >= n)
        return bad_input(err, "'unk_id' is %d, but 'vocab' has %zu tokens", unigram->unknown, n);
    double lowest = INFINITY;
    for (size_t id = 0; id < n; id++) {
        const json_t *token = json_array_get(json_array_get(entries, id), 0),
                     *score = json_array_get(json_array_get(entries, id), 1);
        if (!json_is_string(token) || !json_is_number(score))
            return bad_input(err, "vocab[%zu] is not a token with its score", id);
        TRY(vocabulary_add(&model->vocabulary, json_slice(token), (int32_t)id, err));
        unigram->scores[id] = as_tokenizers_reads(json_number_value(score));
        mark_beginnings(unigram, json_slice(token));
        lowest = MIN(lowest, unigram->scores[id]);
    }
    unigram->unknown_score = lowest - UNKNOWN_PENALTY;
    return OK;
}

/* The best way to spell the word up to some byte, by its last token. */
typedef struct {
    double score;
    int32_t length, id; /* The length is 0 until some way is found. */
} Ending;

static void offer(Ending *endings, size_t start, size_t end, int32_t id, double score)
{
    score += endings[start].score;
    if (!endings[end].length || score > endings[end].score)
        endings[end] = (Ending){score, (int32_t)(end - start), id};
}

/* Viterbi's algorithm. A character that is no token by itself may be spelled as unknown. */
static void find_endings(const WordModel *model, Slice word, Ending *endings)
{
    const Unigram *unigram = &model->unigram;
    for (size_t start = 0, second = 0; start < word.length; start = second) {
        utf8_next(word, &second);
        uint64_t hash = 0;
        for (size_t end = second, hashed = start;; utf8_next(word, &end)) {
            while (hashed < end)
                hash = extended_hash(hash, word.bytes[hashed++]);
            int32_t id = vocabulary_id(&model->vocabulary, slice_part(word, start, end));
            if (id >= 0)
                offer(endings, start, end, id, unigram->scores[id]);
            else if (end == second)
                offer(endings, start, end, unigram->unknown, unigram->unknown_score);
            if (end == word.length || !may_begin_token(unigram, hash))
                break;
        }
    }
}

/* Moves each token of the best way through the word from its end to its start. */
static void move_to_starts(Ending *endings, size_t at)
{
    for (Ending token = endings[at], before; at > 0; token = before) {
        at -= (size_t)token.length;
        before = endings[at];
        endings[at] = token;
    }
}

/* A run of unknown characters is one token, or else its bytes. */
static Status push_unknown_run(const WordModel *model, Slice run, Tokens *out, Error *err)
{
    if (model->unigram.unknown < 0)
        return bad_input(err, "the text needs an unknown token, and the tokenizer has no 'unk_id'");
    int32_t id = vocabulary_id(&model->vocabulary, run);
    if (id >= 0 || !model->byte_fallback || !word_model_push_bytes(model, run, out))
        tokens_push(out, id >= 0 ? id : model->unigram.unknown);
    return OK;
}

Status unigram_encode(const WordModel *model, Slice word, Tokens *out, Error *err)
{
    int32_t unknown = model->unigram.unknown;
    Ending *tokens = NEW(Ending, word.length + 1);
    find_endings(model, word, tokens);
    move_to_starts(tokens, word.length);
    Status status = OK;
    for (size_t start = 0, end; !status && start < word.length; start = end) {
        end = start + (size_t)tokens[start].length;
        if (tokens[start].id != unknown) {
            tokens_push(out, tokens[start].id);
            continue;
        }
        while (end < word.length && tokens[end].id == unknown)
            end += (size_t)tokens[end].length;
        status = push_unknown_run(model, slice_part(word, start, end), out, err);
    }
    free(tokens);
    return status;
}
