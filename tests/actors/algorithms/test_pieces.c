#include "actors/algorithms/pieces.h"
#include "tests/engines/rig.h"

/* A sample's key is its number, by which its slices are known. */
static Batch masked_batch(uint64_t seed)
{
    Batch batch = random_pairs(seed, between(seed, 900, 1, 4), MAX_LENGTH);
    for (Sample *s = batch.samples; s < batch.samples + batch.n; s++) {
        s->key = (uint64_t)s->id;
        s->resets_attention = true;
        tokens_push(&s->documents, 1);
        for (int t = 0; t < s->reply.n; t++)
            s->columns[UNTRAINED].at[t] = (float)!between(seed + s->key, (uint64_t)t, 0, 2);
    }
    return batch;
}

/* Counts in each sample's VALUE how often a token is trained. */
static void tally(const Batch *batch, const Sample *slice, int most_tokens)
{
    Sample *whole = &batch->samples[slice->key];
    assert_true(tokens_equal(&slice->prompt, &whole->prompt));
    assert_true(tokens_equal(&slice->reply, &whole->reply));
    assert_true(tokens_equal(&slice->documents, &whole->documents) && slice->resets_attention);
    int trained = sample_trained_tokens(slice), all = sample_trained_tokens(whole);
    assert_true(trained > 0 && (trained == all || all > most_tokens));
    for (int t = 0; t < slice->reply.n; t++)
        whole->columns[VALUE].at[t] += (float)sample_trains(slice, t);
}

static void each_trained_token_is_in_one_piece(void **state UNUSED)
{
    for (uint64_t seed = 0; seed < 300; seed++) {
        Batch batch = masked_batch(seed);
        Pieces pieces = {&batch, between(seed, 901, 1, 2 * MAX_LENGTH)};
        for (Batch piece; (piece = pieces_next(&pieces)).n; batch_free(&piece)) {
            assert_in_range(batch_trained_tokens(&piece), 1, pieces.most_tokens);
            for (int i = 0; i < piece.n; i++)
                tally(&batch, &piece.samples[i], pieces.most_tokens);
        }
        for (const Sample *s = batch.samples; s < batch.samples + batch.n; s++)
            for (int t = 0; t < s->reply.n; t++)
                assert_true(s->columns[VALUE].at[t] == (float)sample_trains(s, t));
        batch_free(&batch);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_trained_token_is_in_one_piece)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
