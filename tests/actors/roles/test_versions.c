/* A policy and a generator in one process, driven by requests. */
#include <stdlib.h>

#include "actors/roles/actor.h"
#include "actors/roles/shelf.h"
#include "engines/models/weights.h"
#include "tests/unit.h"

#define MODEL "configs/tiny_model"

static const char CONFIG[] =
    "{algorithm: remax, output: o, device: cpu, precision: fp32, threads: 1, data: {train: t},\n"
    " policy: {model: " MODEL ", init: random, micro_batch_tokens: 16}, reward: {rule: length},\n"
    " generator: {micro_batch_tokens: 16, max_sequences: 1}, rl: {max_staleness: 1}}";

static Text text_of(const char *string)
{
    return text_from(string, strlen(string));
}

static Message serve(Actor *actor, Message request)
{
    Message reply;
    actor_handle(actor, &request, &reply);
    message_free(&request);
    return reply;
}

static Message load_request(const char *config)
{
    return (Message){.type = MESSAGE_LOAD,
                     .config = text_of(config),
                     .folder = text_of(MODEL),
                     .max_length = 16,
                     .unit_samples = 1,
                     .backward = true};
}

static void load(Actor *actor, Role role)
{
    *actor = (Actor){.role = role};
    Message reply = serve(actor, load_request(CONFIG));
    if (reply.status)
        fail_msg("%s", reply.error.data);
    message_free(&reply);
}

static Message publish(Actor *policy, int64_t version)
{
    return serve(policy, (Message){.type = MESSAGE_PUBLISH, .version = version});
}

static Message publish_new(Actor *policy, int64_t version, uint64_t seed)
{
    weights_randomize(policy->model, seed);
    policy->version = version;
    Message reply = publish(policy, version);
    assert_int_equal(reply.status, OK);
    return reply;
}

static Message generate(Actor *generator, const PublishedWeights *weights, int64_t version)
{
    Message request = {.type = MESSAGE_GENERATE,
                       .version = version,
                       .weights = published_copy(weights),
                       .sampling = {.max_new_tokens = 1, .top_p = 1}};
    tokens_push(&batch_add(&request.batch)->prompt, 3);
    return serve(generator, request);
}

/* Tells the weights that were used apart. */
static float logprob(Actor *generator, const Message *published, int64_t version)
{
    Message reply = generate(generator, &published->weights, version);
    if (reply.status)
        fail_msg("%s", reply.error.data);
    assert_int_equal(reply.batch.samples->version, version);
    float value = reply.batch.samples->columns[SAMPLER_LOGPROB].at[0];
    message_free(&reply);
    return value;
}

static void assert_fails(Message reply, bool unreachable, const char *fragment)
{
    assert_int_not_equal(reply.status, OK);
    assert_int_equal(reply.unreachable, unreachable);
    if (!strstr(reply.error.data, fragment))
        fail_msg("\"%s\" lacks \"%s\"", reply.error.data, fragment);
    message_free(&reply);
}

static void keeps_two_versions_and_replaces_the_oldest(void **state UNUSED)
{
    Actor policy, generator;
    load(&policy, POLICY);
    load(&generator, GENERATOR);
    Message first = publish_new(&policy, 0, 1), second = publish_new(&policy, 4, 2);
    float of_first = logprob(&generator, &first, 0), of_second = logprob(&generator, &second, 4);
    assert_true(of_first != of_second && logprob(&generator, &first, 0) == of_first);

    Message again = publish(&policy, 0);
    assert_string_equal(again.weights.address.data, first.weights.address.data);
    assert_int_equal(again.weights.checksum, first.weights.checksum);
    Message piece = shelf_read_weights(&second.weights, &(Message){.version = 4});
    assert_int_equal(piece.piece.bytes.length, tensor_bytes(policy.model->weights));
    assert_memory_equal(piece.piece.bytes.data, policy.model->weights.data,
                        piece.piece.bytes.length);

    Message third = publish_new(&policy, 8, 3);
    assert_true(logprob(&generator, &second, 4) == of_second);
    assert_fails(publish(&policy, 0), false, "holds version 8");
    assert_fails(generate(&generator, &first.weights, 0), true, "checksum");
    assert_true(logprob(&generator, &third, 8) != of_first);
    Message *messages[] = {&first, &second, &third, &again, &piece};
    for (size_t i = 0; i < LENGTH(messages); i++)
        message_free(messages[i]);
    actor_release(&generator);
    actor_release(&policy);
}

/* The new policy has the old one's pid, version and checksum. */
static void a_restarted_policy_is_mapped_anew(void **state UNUSED)
{
    Actor policy, generator;
    load(&policy, POLICY);
    load(&generator, GENERATOR);
    Message old = publish_new(&policy, 0, 1);
    float expected = logprob(&generator, &old, 0);
    for (int version = 1; version <= 2; version++) {
        Message unseen = publish_new(&policy, version, 2);
        message_free(&unseen);
    }
    actor_release(&policy);
    load(&policy, POLICY);
    Message anew = publish_new(&policy, 0, 1);
    assert_memory_equal(anew.weights.parts.data, old.weights.parts.data, sizeof(WeightPart));
    assert_true(logprob(&generator, &anew, 0) == expected);

    actor_release(&policy);
    assert_fails(generate(&generator, &old.weights, 1), true, "cannot take version 1");
    message_free(&old);
    message_free(&anew);
    actor_release(&generator);
}

static void a_bad_load_fails_cleanly(void **state UNUSED)
{
    const char *const cases[][2] = {
        {"", "is required"},
        {"{algorithm: [", "cannot use the run's settings"},
        {"{algorithm: ppo, of_a_later_version: 1}", "of_a_later_version"},
        {"{algorithm: sft, output: o, data: {train: t}, policy: {model: m}}", "no use for"},
        {"{algorithm: ppo, output: o, data: {train: t}, policy: {model: m}, reward: {rule: "
         "length}}",
         "planned no sizes"}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        Actor generator = {.role = GENERATOR};
        assert_fails(serve(&generator, load_request(cases[i][0])), false, cases[i][1]);
        assert_fails(generate(&generator, &(PublishedWeights){0}, 0), false, "cannot serve");
        actor_release(&generator);
    }
}

static void a_base_whose_lender_has_gone_is_unreachable(void **state UNUSED)
{
    Actor generator = {.role = GENERATOR};
    Message request = load_request(CONFIG);
    request.base_use = BASE_BORROWED;
    request.weights = (PublishedWeights){text_of("/proc/self/fd/999999"), 1 << 20};
    assert_fails(serve(&generator, request), true, "cannot open shared memory");
    actor_release(&generator);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keeps_two_versions_and_replaces_the_oldest),
        cmocka_unit_test(a_restarted_policy_is_mapped_anew),
        cmocka_unit_test(a_bad_load_fails_cleanly),
        cmocka_unit_test(a_base_whose_lender_has_gone_is_unreachable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
