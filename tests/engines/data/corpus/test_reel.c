#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "engines/data/corpus/mixture.h"
#include "engines/data/corpus/reel.h"
#include "engines/data/corpus/spans.h"
#include "tests/unit.h"

static int draw(uint64_t *state, int below)
{
    return (int)((*state = random_bits(*state, 0)) % (uint64_t)below);
}

/* Each token's id is its place. Some documents are empty. */
static Documents numbered_documents(uint64_t *state, int n, int longest)
{
    Documents documents = {.n = n, .vocabulary = INT32_MAX, .ends = NEW(int64_t, n)};
    Error err;
    for (int32_t i = 0, id = 0; i < n; documents.ends[i++] = id)
        for (int32_t end = id + draw(state, longest + 1); id < end; id++)
            assert_int_equal(spool_append(&documents.spool, &id, sizeof id, &err), OK);
    return documents;
}

static bool starts_document(const Documents *documents, int32_t id)
{
    for (int64_t i = 0; i < documents->n; i++)
        if (documents_start(documents, i) == id)
            return true;
    return false;
}

/* Counts each token that is read anew, and returns a hash of the order. */
static uint64_t read_epoch(Reel *reel, int64_t epoch, int *seen)
{
    const Cutting *cutting = &reel->cutting;
    uint64_t hash = 0;
    for (int64_t i = 0; i < reel->n_windows; i++) {
        Tokens ids = {0}, starts = {0};
        Error err;
        assert_int_equal(reel_read(reel, epoch * reel->n_windows + i, &ids, &starts, &err), OK);
        assert_in_range(ids.n,
                        cutting->within_documents || cutting->keeps_rest ? 2 : cutting->length,
                        cutting->length);
        assert_false(cutting->within_documents && starts.n);
        for (int t = 0; t < ids.n; t++) {
            int32_t id = ids.ids[t];
            assert_in_range(id, reel->first_token, reel->first_token + reel->n_tokens - 1);
            bool is_start = id == reel->first_token || starts_document(reel->documents, id);
            assert_true(!t || is_start == tokens_contain(&starts, t));
            assert_true(!t || is_start || id == ids.ids[t - 1] + 1);
            seen[id] += t >= cutting->length - cutting->stride;
            hash = random_bits(hash, (uint64_t)id);
        }
        tokens_free(&ids);
        tokens_free(&starts);
    }
    return hash;
}

static void an_epoch_takes_each_token_of_its_share_once(void **state UNUSED)
{
    for (uint64_t seed = 0; seed < 300; seed++) {
        uint64_t rng = seed;
        Documents documents = numbered_documents(&rng, 1 + draw(&rng, seed % 2 ? 100 : 3), 40);
        int total = (int)documents_start(&documents, documents.n), stride = 2 + draw(&rng, 20);
        bool within = seed % 3 == 0;
        Cutting cutting = {stride + (!within && draw(&rng, 2)), stride, within, draw(&rng, 2)};
        Holdout holdout = {{1 + draw(&rng, 20), 1 + draw(&rng, 3), draw(&rng, 3)}};
        int64_t next = 0;
        for (DataShare share = 0; share < N_SHARES; share++) {
            Reel reel = reel_create(&documents, &holdout, share, cutting, &seed);
            assert_int_equal(reel.first_token, next);
            next += reel.n_tokens;
            int *seen = NEW(int, total), n_seen = 0;
            uint64_t first = read_epoch(&reel, 0, seen);
            for (int id = 0; id < total; n_seen += seen[id++])
                assert_in_range(seen[id], 0, 1);
            int64_t may_lose = within ? reel.n_documents : cutting.keeps_rest ? 1 : stride;
            assert_true(n_seen >= reel.n_tokens - may_lose);
            assert_true(reel.n_windows < 12 || read_epoch(&reel, 1, seen) != first);
            assert_true(read_epoch(&reel, 0, seen) == first);
            free(seen);
            reel_destroy(&reel);
        }
        assert_int_equal(next, total);
        documents_free(&documents);
    }
}

static void tokens_come_back_from_disk_and_memory_together(void **state UNUSED)
{
    uint64_t rng = 1;
    Documents documents = numbered_documents(&rng, 30, 100000);
    int32_t edge = (int32_t)(documents.spool.n_stored / 4);
    Tokens ids = {0};
    Error err;
    assert_true(edge > 5);
    assert_int_equal(documents_read(&documents, edge - 5, 10, &ids, &err), OK);
    for (int i = 0; i < 10; i++)
        assert_int_equal(ids.ids[i], edge - 5 + i);
    tokens_free(&ids);
    documents_free(&documents);
}

static void a_shuffle_favours_no_place(void **state UNUSED)
{
    enum { N = 10, KEYS = 20000 };
    int counts[N][N] = {0};
    for (uint64_t key = 0; key < KEYS; key++)
        for (int place = 0; place < N; place++)
            counts[place][shuffled_place(key, place, N)]++;
    for (int i = 0; i < N * N; i++) /* Five deviations. */
        assert_in_range(counts[i / N][i % N], 2000 - 212, 2000 + 212);
}

static void a_mixture_goes_back_to_any_place(void **state UNUSED)
{
    enum { N = 600000 };
    const double weights[] = {0.5, 0.3, 0.013};
    Mixture mixture = mixture_create(weights, 3);
    int64_t *picks = NEW(int64_t, N), own;
    for (int place = 0; place < N; place++) {
        int stream = mixture_pick(&mixture, place, &own);
        picks[place] = 3 * own + stream;
    }
    uint64_t rng = 0;
    for (int i = 0; i < 20; i++) {
        int place = i < 3 ? i << 18 : draw(&rng, N), stream = mixture_pick(&mixture, place, &own);
        assert_int_equal(3 * own + stream, picks[place]);
    }
    free(picks);
    mixture_destroy(&mixture);
}

static void a_target_restores_its_corrupted_input(void **state UNUSED)
{
    enum { END = 1000, SENTINEL = 2000 };
    Corruption corruption = {.end = END};
    for (int i = 0; i < 200; i++)
        tokens_push(&corruption.sentinels, SENTINEL + i);
    for (uint64_t seed = 0; seed < 500; seed++) {
        uint64_t rng = seed;
        Tokens ids = {0}, input = {0}, target = {0};
        for (int n = 2 + draw(&rng, 200); ids.n < n;)
            tokens_push(&ids, ids.n);
        corruption.density = (1 + draw(&rng, 50)) / 100.0;
        corruption.mean_length = 1 + draw(&rng, 8) / 2.0;
        corrupt_spans(&corruption, &ids, seed, &input, &target);
        int next = 0, at = 0, sentinel = SENTINEL;
        for (int i = 0; i < input.n - 1; i++) {
            if (input.ids[i] < END) {
                assert_int_equal(input.ids[i], next++);
                continue;
            }
            assert_true(i && input.ids[i - 1] < END && target.ids[at + 1] < END);
            assert_int_equal(input.ids[i], sentinel);
            assert_int_equal(target.ids[at++], sentinel++);
            while (target.ids[at] < END)
                assert_int_equal(target.ids[at++], next++);
        }
        assert_true(next == ids.n && at == target.n - 1);
        assert_true(input.ids[input.n - 1] == END && target.ids[at] == END);
        tokens_free(&ids);
        tokens_free(&input);
        tokens_free(&target);
    }
    tokens_free(&corruption.sentinels);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_epoch_takes_each_token_of_its_share_once),
        cmocka_unit_test(tokens_come_back_from_disk_and_memory_together),
        cmocka_unit_test(a_shuffle_favours_no_place),
        cmocka_unit_test(a_mixture_goes_back_to_any_place),
        cmocka_unit_test(a_target_restores_its_corrupted_input),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
