#include <math.h>
#include <stdlib.h>

#include "actors/rewards/answer.h"
#include "actors/rewards/dialect.h"
#include "base/memory.h"
#include "base/random.h"
#include "tests/unit.h"

typedef struct {
    RewardSource source;
    const char *reply; /* With ' for ". */
    int n;
    double scores[2];
    const char *refusal;
} Case;

/* clang-format off */
#define JUDGE(regex) {.protocol = PROTOCOL_OPENAI, .template = "{response}", .pattern = (regex)}
#define SAYS(words) "{'choices': [{'message': {'content': '" words "'}}]}", 1
#define CUSTOM(place) {.protocol = PROTOCOL_CUSTOM, .body = "{\"x\": \"{texts}\"}", .pointer = (place)}
#define OF(name) {.protocol = PROTOCOL_##name}

static const Case CASES[] = {
    {OF(OPENRLHF), "{'rewards': [1, -2.5e-1]}", 2, {1, -0.25}},
    {OF(OPENRLHF), "\xEF\xBB\xBF{'rewards': [[3], true], 'note': 'NaN \\' \xFF'}\r\n", 2, {3, 1}},
    {OF(OPENRLHF), "{'rewards': [NaN, 2]}", 2, {NAN, 2}},
    {OF(OPENRLHF), "{'rewards': [-Infinity,1e999]}", 2, {NAN, NAN}},
    {OF(OPENRLHF), "{'rewards': [1e39, '1']}", 2, {NAN, NAN}},
    {OF(OPENRLHF), "{'rewards': [[1, 2], null]}", 2, {NAN, NAN}},
    {OF(OPENRLHF), "{'rewards': 0.5}", 1, {0.5}},
    {OF(OPENRLHF), "{'rewards': 0.5}", 2, .refusal = "batch_size: 1"},
    {OF(OPENRLHF), "{'rewards': []}", 1, .refusal = "0 items for 1"},
    {OF(OPENRLHF), "{'scores': [1]}", 1, .refusal = "missing"},
    {OF(SLIME), "0.5", 1, {0.5}},
    {OF(SLIME), "{'score': 1}", 1, .refusal = "`pointer`"},
    {OF(VLLM), "{'data': [{'index': 1, 'probs': [1]}, {'index': 0, 'probs': [2]}]}", 2, {2, 1}},
    {OF(VLLM), "{'data': [{'index': 0, 'data': [[1], [5]]}, {'index': 1, 'data': [2]}]}", 2, {5, 2}},
    {OF(VLLM), "{'data': [{'index': 0, 'probs': [1]}, {'index': 0, 'probs': [2]}]}", 2, .refusal = "`index`"},
    {OF(VLLM), "{'data': [{'index': 0, 'probs': [1, 2]}]}", 1, .refusal = "set `label`"},
    {OF(SGLANG), "[{'embedding': [1]}, {'embedding': [2]}]", 2, {1, 2}},
    {OF(TEI), "[[{'label': 'A', 'score': 1}], [{'label': 'A', 'score': 2}]]", 2, {1, 2}},
    {OF(TEI), "[[{'label': 'A', 'score': 1}, {'label': 'B', 'score': 0}]]", 1, .refusal = "`label`"},
    {JUDGE(NULL), SAYS("It has 3 faults.\\n**Score: -4.5**.\\n"), {-4.5}},
    {JUDGE(NULL), SAYS(".5"), {0.5}},
    {JUDGE(NULL), SAYS("7/10"), {NAN}},
    {JUDGE(NULL), SAYS("7,5"), {NAN}},
    {JUDGE(NULL), SAYS("8\\nI cannot say."), {NAN}},
    {JUDGE("(\\d+)/10"), SAYS("Not 9/10 but 7/10."), {7}},
    {JUDGE("a=(\\d)|b=(\\d)"), SAYS("b=2"), {2}},
    {JUDGE("Score: \\S+"), SAYS("Score: NaN"), {NAN}},
    {JUDGE(NULL), "{'choices': [{'message': {'content': '1'}, 'finish_reason': 'length'}]}", 1, {NAN}},
    {JUDGE(NULL), "{'choices': [{'message': {'content': 'Step 1'}, 'finish_reason': 'abort'}]}", 1, {NAN}},
    {JUDGE(NULL), "{'choices': [{'message': {'content': '1'}, 'finish_reason': 'repetition'}]}", 1, {NAN}},
    {JUDGE(NULL), "{'choices': [{'message': {'content': '1', 'refusal': null}, 'finish_reason': 'stop'}]}", 1, {1}},
    {JUDGE(NULL), "{'choices': [{'message': {'content': '1', 'refusal': 'No.'}}]}", 1, {NAN}},
    {JUDGE(NULL), "{'choices': [{'message': {'content': null}}]}", 1, {NAN}},
    {JUDGE(NULL), "{'error': 1}", 1, .refusal = "`choices`"},
    {CUSTOM(NULL), "[1, 2]", 2, {1, 2}},
    {CUSTOM("/m~0n/1/*"), "{'m~n': [0, {'*': [3, 4]}]}", 2, {3, 4}},
    {CUSTOM("/r/*/s"), "{'r': [{'s': 1}, {'error': 2}]}", 2, {1, NAN}},
    {CUSTOM("/r/*/t"), "{'r': [{'s': 1}, {'s': 2}]}", 2, .refusal = "/r/*/t is missing"},
};
/* clang-format on */

static Status read_case(const Case *c, const Text *reply, double *scores, Error *err)
{
    Dialect *dialect;
    TRY(dialect_create(&dialect, &c->source, err));
    json_t *body = answer_parse(reply->data, reply->length), *answers[2] = {0};
    Status status =
        body ? dialect_read(dialect, body, c->n, answers, err) : failure(err, "no JSON");
    for (int i = 0; i < c->n; i++) {
        scores[i] = answer_score(answers[i]);
        assert_true(status ? !answers[i] : !isfinite(scores[i]) == !!answer_error(answers[i]));
        json_decref(answers[i]);
    }
    json_decref(body);
    dialect_destroy(dialect);
    return status;
}

static Text reply_of(const Case *c)
{
    Text reply = text_from(c->reply, strlen(c->reply));
    for (char *quote = reply.data; (quote = strchr(quote, '\''));)
        *quote = '"';
    return reply;
}

static void replies_give_their_scores_or_none(void **state UNUSED)
{
    for (const Case *c = CASES; c < CASES + LENGTH(CASES); c++) {
        Error err = {""};
        double scores[2] = {0};
        Text reply = reply_of(c);
        Status status = read_case(c, &reply, scores, &err);
        bool right = c->refusal ? status && strstr(err.message, c->refusal) : status == OK;
        for (int i = 0; i < c->n && !c->refusal; i++)
            right &= isnan(c->scores[i]) ? isnan(scores[i]) : scores[i] == c->scores[i];
        if (!right)
            fail_msg("%s gave %g and %g; %s", c->reply, scores[0], scores[1], err.message);
        text_free(&reply);
    }
}

static void a_damaged_reply_gives_finite_scores_or_errors(void **state UNUSED)
{
    static const char BYTES[] = "\"\\[]{},:-0159eN\xFF";
    for (uint64_t round = 0; round < 5000; round++) {
        const Case *c = &CASES[round % LENGTH(CASES)];
        Text reply = reply_of(c);
        reply.data[random_bits(round, 0) % reply.length] =
            BYTES[random_bits(round, 1) % sizeof BYTES];
        if (round % 5 == 0)
            text_truncate(&reply, random_bits(round, 2) % reply.length);
        double scores[2];
        read_case(c, &reply, scores, &(Error){""});
        text_free(&reply);
    }
}

static void only_null_and_nan_are_skipped(void **state UNUSED)
{
    const char *reply = "[null, NaN, Infinity,-Infinity, 1e999, 1e39, \"\\\" Infinity\"]";
    json_t *scores = answer_parse(reply, strlen(reply));
    assert_int_equal(json_array_size(scores), 7);
    for (size_t i = 0; i < json_array_size(scores); i++) {
        json_t *answer = answer_from(json_array_get(scores, i));
        assert_non_null(answer_error(answer));
        assert_int_equal(answer_is_skipped(answer, &(RewardSource){.on_null = NULL_SKIPS}), i < 2);
        json_decref(answer);
    }
    json_decref(scores);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replies_give_their_scores_or_none),
        cmocka_unit_test(a_damaged_reply_gives_finite_scores_or_errors),
        cmocka_unit_test(only_null_and_nan_are_skipped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
