#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "protocol/message.h"
#include "tests/unit.h"

static char *stops[] = {"\n\n", "###"};

static Message example(void)
{
    Message m = {.type = MESSAGE_LOSS,
                 .ticket = INT64_MAX,
                 .backward = true,
                 .lr_scale = -0.1,
                 .weights.checksum = UINT64_MAX,
                 .loss = {LOSS_PREFERENCE, 3, 0.7},
                 .sampling = {.top_k = 70000, .stop = {stops, 2}},
                 .parts = PART_TOKENS | PART_RESPONSE | PART_COLUMN(VALUE)};
    for (int i = 0; i < 20; i++) {
        Sample *s = batch_add(&m.batch);
        s->key = random_bits(1, (uint64_t)i);
        s->score = 5;
        s->response = text_from("a\0b", 3);
        for (int t = 0; t <= i; t++) {
            tokens_push(&s->prompt, 151935 - t);
            tokens_push(&s->reply, t);
        }
        sample_column(s, VALUE)[i] = 0.1F * (float)i;
        sample_column(s, RETURN)[i] = 1;
    }
    return m;
}

static void only_the_named_parts_travel(void **state UNUSED)
{
    Error err;
    Message sent = example(), got;
    Text bytes = message_encode(&sent);
    assert_ok(message_decode(&got, bytes.data, bytes.length, &err));
    assert_true(got.ticket == INT64_MAX && got.weights.checksum == UINT64_MAX && got.backward);
    assert_true(got.lr_scale == -0.1 && got.loss.kind == LOSS_PREFERENCE &&
                got.loss.denominator == 3);
    assert_string_equal(got.sampling.stop.items[1], "###");
    assert_int_equal(got.batch.n, 20);
    for (int i = 0; i < 20; i++) {
        const Sample *a = &sent.batch.samples[i], *b = &got.batch.samples[i];
        assert_true(b->id == i && a->key == b->key && tokens_equal(&a->prompt, &b->prompt));
        assert_memory_equal(b->response.data, "a\0b", 4);
        assert_memory_equal(a->columns[VALUE].at, b->columns[VALUE].at, sizeof(float) * (i + 1));
        assert_true(b->score == 0 && !b->columns[RETURN].at);
    }
    message_free(&got);
    batch_free(&sent.batch);
    text_free(&bytes);
}

static void assert_bad(const char *bytes, size_t length, const char *fragment)
{
    Error err;
    Message got;
    assert_int_equal(message_decode(&got, bytes, length, &err), FAILED);
    if (!strstr(err.message, fragment))
        fail_msg("\"%s\" lacks \"%s\"", err.message, fragment);
}

#define ASSERT_BAD(literal, fragment) assert_bad(literal, sizeof(literal) - 1, fragment)

static void malformed_messages_are_refused(void **state UNUSED)
{
    ASSERT_BAD("", "not msgpack");
    ASSERT_BAD("\xDD\xFF\xFF\xFF\xFF", "not msgpack"); /* Would allocate 100 GB. */
    ASSERT_BAD("\x93\x01\x80\x90\x00", "not msgpack");
    ASSERT_BAD("\x93\x01\x81\xA4type\x63\x90", "field type");
    ASSERT_BAD("\x93\x01\x81\xA4type\xFF\x90", "field type");
    ASSERT_BAD("\x93\x01\x81\xA2zz\x01\x90", "unknown");
    ASSERT_BAD("\x93\x01\x80\x91\x81\xA5reply\xC4\x01x", "field reply");
    ASSERT_BAD("\x93\x01\x80\x91\x81\xA5value\xC4\x04wxyz", "1 numbers for 0 tokens");
    Error err;
    Message got;
    assert_refused(message_decode(&got, "\x93\x63\x80\x90", 4, &err), "protocol version 99");
}

static Message marked_example(void)
{
    Message m = {.type = MESSAGE_LOSS,
                 .loss = {LOSS_DISTILL, .teaching = {9, 2}, .soft_weight = 0.5, .share = 0.25},
                 .sampling = {.num_beams = MAX_BEAMS, .length_penalty = -1, .top_p_decay = 0.9},
                 .stats = {.balance = 3, .parts = {1, 2}, .order_accuracy = 0.5},
                 .parts = PART_TOKENS | PART_TEACHER};
    Sample *s = batch_add(&m.batch);
    tokens_append(&s->prompt, (int32_t[]){5, 6, 7, 8}, 4);
    tokens_append(&s->reply, (int32_t[]){1, 2}, 2);
    tokens_append(&s->places, (int32_t[]){0, 3}, 2);
    tokens_append(&s->documents, (int32_t[]){1, 3}, 2);
    tokens_append(&s->teacher_ids, (int32_t[]){1, 2, 3, 4}, 4);
    s->second_segment = 2;
    s->resets_positions = true;
    s->targets = (Floats){COPY((float[]){1}, 1), 1};
    s->teacher_probs = (Floats){NEW(float, 4), 4};
    s->teacher_probs.at[3] = 0.75F;
    return m;
}

static void marks_and_a_teachers_distribution_travel(void **state UNUSED)
{
    Error err;
    Message sent = marked_example(), got;
    Text bytes = message_encode(&sent);
    assert_ok(message_decode(&got, bytes.data, bytes.length, &err));
    const Sample *a = sent.batch.samples, *b = got.batch.samples;
    assert_true(tokens_equal(&a->places, &b->places) && tokens_equal(&a->documents, &b->documents));
    assert_true(b->second_segment == 2 && b->resets_positions && !b->resets_attention);
    assert_true(b->targets.n == 1 && b->targets.at[0] == 1);
    assert_true(tokens_equal(&a->teacher_ids, &b->teacher_ids) && b->teacher_probs.at[3] == 0.75F);
    assert_true(got.loss.teaching.vocabulary == 9 && got.loss.teaching.top_k == 2);
    assert_true(got.loss.soft_weight == 0.5 && got.loss.share == 0.25);
    assert_true(got.sampling.num_beams == MAX_BEAMS && got.sampling.length_penalty == -1);
    assert_true(got.stats.balance == 3 && got.stats.parts[1] == 2);
    message_free(&got);
    batch_free(&sent.batch);
    text_free(&bytes);
}

#define ASSERT_BAD_WITH(change, fragment)               \
    do {                                                \
        Message m = marked_example();                   \
        change;                                         \
        Text bytes = message_encode(&m);                \
        assert_bad(bytes.data, bytes.length, fragment); \
        text_free(&bytes);                              \
        batch_free(&m.batch);                           \
    } while (0)

static void marks_and_settings_out_of_range_are_refused(void **state UNUSED)
{
    ASSERT_BAD_WITH(m.batch.samples->places.ids[1] = 4, "masked places");
    ASSERT_BAD_WITH(m.batch.samples->places.ids[1] = 0, "masked places");
    ASSERT_BAD_WITH(m.batch.samples->places.ids[0] = -1, "masked places");
    ASSERT_BAD_WITH(m.batch.samples->places.n = 1, "a masked place for each");
    ASSERT_BAD_WITH(m.batch.samples->documents.ids[0] = 0, "documents");
    ASSERT_BAD_WITH(m.batch.samples->documents.ids[1] = 4, "documents");
    ASSERT_BAD_WITH(m.batch.samples->second_segment = 5, "second segment");
    ASSERT_BAD_WITH(m.batch.samples->targets.at[0] = NAN, "target");
    ASSERT_BAD_WITH(m.sampling.num_beams++, "num_beams");
    ASSERT_BAD_WITH(m.sampling.top_p_min = NAN, "sampling");
    ASSERT_BAD_WITH(m.loss.teaching.top_k = 10, "distillation");
    ASSERT_BAD_WITH(m.loss.share = 2, "share");
}

static void damaged_messages_never_crash(void **state UNUSED)
{
    Message sent = example();
    Text bytes = message_encode(&sent);
    int refused = 0;
    for (uint64_t trial = 0; trial < 3000; trial++) {
        size_t length = trial % 10 ? bytes.length : random_bits(trial, 0) % bytes.length;
        char *damaged = COPY(bytes.data, length);
        for (uint64_t i = 1; i <= trial % 3 && length; i++)
            damaged[random_bits(trial, i) % MIN(length, 600)] = (char)random_bits(trial, i + 9);
        Error err;
        Message got;
        Status status = message_decode(&got, damaged, length, &err);
        assert_true(status || length == bytes.length);
        refused += status != OK;
        message_free(&got);
        free(damaged);
    }
    assert_in_range(refused, 1000, 2500);
    batch_free(&sent.batch);
    text_free(&bytes);
}

static void results_attach_by_id(void **state UNUSED)
{
    Error err;
    Batch batch = {0};
    Message reply = {.parts = PART_SCORE};
    for (int i = 0; i < 2; i++) {
        tokens_push(&batch_add(&batch)->prompt, 7);
        batch_add(&reply.batch)->score = (float)i + 1;
    }
    assert_ok(message_deliver(&reply, &batch, &err));
    assert_true(batch.samples[1].score == 2 && batch.samples[1].prompt.n == 1);
    reply.batch.samples[0].id = 1;
    assert_int_equal(message_deliver(&reply, &batch, &err), FAILED);
    message_free(&reply);
    batch_free(&batch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_named_parts_travel),
        cmocka_unit_test(malformed_messages_are_refused),
        cmocka_unit_test(marks_and_a_teachers_distribution_travel),
        cmocka_unit_test(marks_and_settings_out_of_range_are_refused),
        cmocka_unit_test(damaged_messages_never_crash),
        cmocka_unit_test(results_attach_by_id),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
