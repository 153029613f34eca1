#include "engines/data/masking.h"

#include "base/memory.h"
#include "base/random.h"
#include "engines/data/labelled.h"

/* The uses of a sample's key. */
enum { DRAW_CUT, DRAW_SWAP, DRAW_PLACES, DRAW_TREATMENTS, DRAW_TOKENS };
enum { DRAWS_FOR_A_TOKEN = 64 };

static int draw_below(uint64_t key, uint64_t counter, int n)
{
    return (int)(random_bits(key, counter) % (uint64_t)n);
}

static bool ends_sentence(const Tokenizer *tokenizer, int32_t id)
{
    static const char *const MARKS[] = {".", "!", "?", "。", "！", "？"};
    for (size_t i = 0; i < LENGTH(MARKS); i++)
        if (slice_ends_with(tokenizer_token_text(tokenizer, id), slice_from(MARKS[i])))
            return true;
    return false;
}

/* Between two sentences or, if the piece has only one, between any two tokens. */
static int draw_cut(const Tokenizer *tokenizer, const Tokens *piece, uint64_t key)
{
    Tokens cuts = {0};
    for (int at = 1; at < piece->n; at++)
        if (ends_sentence(tokenizer, piece->ids[at - 1]) &&
            !ends_sentence(tokenizer, piece->ids[at]))
            tokens_push(&cuts, at);
    int cut = cuts.n ? cuts.ids[draw_below(key, DRAW_CUT, cuts.n)]
                     : 1 + draw_below(key, DRAW_CUT, piece->n - 1);
    tokens_free(&cuts);
    return cut;
}

/* Sentence-order prediction (Lan et al. 2020). The target is 1 if the halves are swapped. */
static Segments order_halves(const Tokenizer *tokenizer, const Tokens *piece, uint64_t key,
                             Floats *target)
{
    int cut = draw_cut(tokenizer, piece, key), is_swapped = draw_below(key, DRAW_SWAP, 2);
    Segments halves = {.is_pair = true};
    tokens_append(is_swapped ? &halves.second : &halves.first, piece->ids, cut);
    tokens_append(is_swapped ? &halves.first : &halves.second, piece->ids + cut, piece->n - cut);
    *target = (Floats){NEW(float, 1), 1};
    target->at[0] = (float)is_swapped;
    return halves;
}

static int32_t draw_token(const Tokenizer *tokenizer, uint64_t key)
{
    for (uint64_t i = 0; i < DRAWS_FOR_A_TOKEN; i++) {
        int32_t id = draw_below(key, i, tokenizer_size(tokenizer));
        if (!tokenizer_is_special(tokenizer, id))
            return id;
    }
    return tokenizer_mask(tokenizer);
}

/* A piece of nothing but unknown or special tokens offers its first, so that it has a loss. */
static Tokens find_candidates(const Masking *masking, const Tokens *ids)
{
    const Tokenizer *tokenizer = masking->tokenizer;
    Tokens candidates = {0};
    for (int at = 0; at < ids->n; at++)
        if (!tokenizer_is_special(tokenizer, ids->ids[at]))
            tokens_push(&candidates, at);
    if (!candidates.n)
        tokens_push(&candidates, masking->orders_sentences
                                     ? tokenizer_pair_layout(tokenizer)->leading.n
                                     : tokenizer_leading_ids(tokenizer)->n);
    return candidates;
}

static void corrupt(const Masking *masking, uint64_t key, int at, Sample *sample)
{
    int32_t *id = &sample->prompt.ids[at];
    tokens_push(&sample->places, at);
    tokens_push(&sample->reply, *id);
    double chance = random_uniform(random_bits(key, DRAW_TREATMENTS), (uint64_t)at);
    if (chance < masking->mask_share)
        *id = tokenizer_mask(masking->tokenizer);
    else if (chance < masking->mask_share + masking->random_share)
        *id = draw_token(masking->tokenizer,
                         random_bits(random_bits(key, DRAW_TOKENS), (uint64_t)at));
}

/* A view without the [CLS] and [SEP] that a tokenized document may have come with. */
static Tokens without_framing(const Tokenizer *tokenizer, Tokens piece)
{
    for (; piece.n > 2 && tokens_contain(tokenizer_leading_ids(tokenizer), piece.ids[0]); piece.n--)
        piece.ids++;
    while (piece.n > 2 && tokens_contain(tokenizer_trailing_ids(tokenizer), piece.ids[piece.n - 1]))
        piece.n--;
    return piece;
}

void mask_piece(const Masking *masking, const Tokens *piece, uint64_t key, Sample *sample)
{
    Tokens bare = without_framing(masking->tokenizer, *piece);
    Segments segments = masking->orders_sentences
                            ? order_halves(masking->tokenizer, &bare, key, &sample->targets)
                            : (Segments){tokens_copy(&bare)};
    sample->second_segment = segments_join(&segments, masking->tokenizer, &sample->prompt);
    segments_free(&segments);

    /* Selection sampling (Knuth's Algorithm S) gives an exact count, in rising order. */
    Tokens candidates = find_candidates(masking, &sample->prompt);
    int wanted = MAX(1, (int)lround(masking->probability * candidates.n));
    for (int i = 0; i < candidates.n; i++)
        if (draw_below(random_bits(key, DRAW_PLACES), (uint64_t)i, candidates.n - i) <
            wanted - sample->places.n)
            corrupt(masking, key, candidates.ids[i], sample);
    tokens_free(&candidates);
}
