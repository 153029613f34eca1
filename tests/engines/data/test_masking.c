/* With the arguments TOKENIZER REQUEST, prints a step's samples for tests/support/encoders.py. */
#include "engines/data/masking.h"

#include "actors/telemetry/sample_json.h"
#include "base/memory.h"
#include "base/random.h"
#include "tests/engines/store/scratch.h"

enum { UNKNOWN = 1, CLS, SEP, MASK, STOP, FIRST_WORD, N_WORDS = 200 };

static Tokenizer *load(const char *folder)
{
    Tokenizer *tokenizer;
    Error err;
    assert_ok(tokenizer_load(&tokenizer, folder, &err));
    return tokenizer;
}

static int print_samples(const char *folder, const char *text)
{
    json_t *request = json_loads(text, 0, NULL), *pieces, *samples = json_array();
    int step, orders;
    if (json_unpack(request, "{sisbso}", "step", &step, "orders", &orders, "pieces", &pieces))
        abort();
    Tokenizer *tokenizer = load(folder);
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *ids = json_array_get(pieces, i);
        Tokens piece = {0};
        Sample s = {0};
        for (size_t k = 0; k < json_array_size(ids); k++)
            tokens_push(&piece, (int32_t)json_integer_value(json_array_get(ids, k)));
        mask_piece(&(Masking){tokenizer, 0.15, 0.8, 0.1, orders}, &piece,
                   random_bits(random_key(0, STREAM_MASKING, step), i), &s);
        json_array_append_new(samples, json_pack("{sosososisi}", "ids", json_from_tokens(&s.prompt),
                                                 "places", json_from_tokens(&s.places), "originals",
                                                 json_from_tokens(&s.reply), "second_segment",
                                                 s.second_segment, "swapped",
                                                 orders ? (int)s.targets.at[0] : 0));
        tokens_free(&piece);
        sample_free(&s);
    }
    json_write_line(stdout, samples);
    json_decref(samples);
    json_decref(request);
    tokenizer_destroy(tokenizer);
    return 0;
}

static Tokenizer *make_tokenizer(void)
{
    Text words = {0};
    text_appendf(&words, "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n.\n");
    for (int i = 0; i < N_WORDS; i++)
        text_appendf(&words, "w%d\n", i);
    put_text("vocab.txt", words.data);
    text_free(&words);
    return load(scratch.text);
}

/* Distinct words, with a full stop for every tenth token and an unknown word for the fourth. */
static Tokens make_piece(int length)
{
    Tokens piece = {0};
    for (int i = 0; i < length; i++)
        tokens_push(&piece, i % 10 == 9 ? STOP : i == 3 ? UNKNOWN : FIRST_WORD + i);
    return piece;
}

static void restore(Sample *sample)
{
    for (int i = 0; i < sample->places.n; i++)
        sample->prompt.ids[sample->places.ids[i]] = sample->reply.ids[i];
}

static void shares_are_as_asked_and_special_tokens_stay(void **state UNUSED)
{
    enum { LENGTH_OF_PIECE = 101, DRAWS = 2000, EACH = 15 };
    Tokenizer *tokenizer = make_tokenizer();
    Tokens piece = make_piece(LENGTH_OF_PIECE);
    double masked = 0, kept = 0, chosen[LENGTH_OF_PIECE] = {0};
    for (uint64_t key = 0; key < DRAWS; key++) {
        Sample s = {0};
        mask_piece(&(Masking){tokenizer, 0.15, 0.8, 0.1}, &piece, random_bits(1, key), &s);
        assert_true(s.places.n == EACH && s.reply.n == EACH && !s.targets.n && !s.second_segment);
        for (int i = 0; i < EACH; i++) {
            int32_t shown = s.prompt.ids[s.places.ids[i]];
            assert_true(s.reply.ids[i] > MASK && shown >= MASK);
            assert_true(i == 0 || s.places.ids[i] > s.places.ids[i - 1]);
            masked += shown == MASK;
            kept += shown == s.reply.ids[i];
            chosen[s.places.ids[i] - 1]++;
        }
        restore(&s);
        assert_true(s.prompt.n == piece.n + 2 && s.prompt.ids[0] == CLS &&
                    s.prompt.ids[piece.n + 1] == SEP);
        assert_memory_equal(s.prompt.ids + 1, piece.ids, (size_t)piece.n * sizeof *piece.ids);
        sample_free(&s);
    }
    /* Each bound is over four standard deviations. */
    assert_near(masked / (DRAWS * EACH), 0.8, 0.01);
    assert_near(kept / (DRAWS * EACH), 0.1, 0.008);
    for (int i = 0; i < piece.n; i++)
        assert_near(chosen[i] / DRAWS, piece.ids[i] == UNKNOWN ? 0 : 0.15, 0.035);
    tokens_free(&piece);
    tokenizer_destroy(tokenizer);
}

static void halves_make_up_the_piece_in_the_order_of_the_target(void **state UNUSED)
{
    enum { DRAWS = 2000 };
    Tokenizer *tokenizer = make_tokenizer();
    double swaps = 0;
    for (uint64_t key = 0; key < DRAWS; key++) {
        Tokens piece = make_piece(2 + (int)key % 40), joined = {0};
        Sample s = {0};
        mask_piece(&(Masking){tokenizer, 0.15, 0.8, 0.1, true}, &piece, random_bits(2, key), &s);
        assert_true(s.places.n >= 1);
        restore(&s);
        int second = s.second_segment, swapped = (int)s.targets.at[0];
        const int32_t *ids = s.prompt.ids;
        assert_true(ids[0] == CLS && ids[second - 1] == SEP && ids[s.prompt.n - 1] == SEP);
        const int32_t *starts[] = {ids + 1, ids + second};
        int lengths[] = {second - 2, s.prompt.n - second - 1};
        assert_true(lengths[0] > 0 && lengths[1] > 0);
        tokens_append(&joined, starts[swapped], lengths[swapped]);
        assert_true(piece.n <= 10 || joined.ids[joined.n - 1] == STOP);
        tokens_append(&joined, starts[!swapped], lengths[!swapped]);
        assert_true(tokens_equal(&joined, &piece));
        swaps += swapped;
        tokens_free(&piece);
        tokens_free(&joined);
        sample_free(&s);
    }
    assert_near(swaps / DRAWS, 0.5, 0.05);
    tokenizer_destroy(tokenizer);
}

static void a_piece_of_unknown_words_still_has_a_target(void **state UNUSED)
{
    Tokenizer *tokenizer = make_tokenizer();
    Sample s = {0};
    mask_piece(&(Masking){tokenizer, 0.15, 0.8, 0.1}, &(Tokens){(int32_t[]){UNKNOWN, UNKNOWN}, 2},
               3, &s);
    assert_true(s.reply.n == 1 && s.reply.ids[0] == UNKNOWN);
    sample_free(&s);
    tokenizer_destroy(tokenizer);
}

static void a_framed_piece_is_not_framed_again(void **state UNUSED)
{
    Tokenizer *tokenizer = make_tokenizer();
    Tokens framed = {(int32_t[]){CLS, FIRST_WORD, STOP, SEP}, 4};
    Sample s = {0};
    mask_piece(&(Masking){tokenizer, 0.15, 0.8, 0.1}, &framed, 3, &s);
    restore(&s);
    assert_true(tokens_equal(&s.prompt, &framed));
    sample_free(&s);
    tokenizer_destroy(tokenizer);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(shares_are_as_asked_and_special_tokens_stay),
        SCRATCH_TEST(halves_make_up_the_piece_in_the_order_of_the_target),
        SCRATCH_TEST(a_piece_of_unknown_words_still_has_a_target),
        SCRATCH_TEST(a_framed_piece_is_not_framed_again),
    };
    return argc == 3 ? print_samples(argv[1], argv[2]) : cmocka_run_group_tests(tests, NULL, NULL);
}
