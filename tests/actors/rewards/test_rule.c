#include "actors/rewards/rule.h"

#include <stdlib.h>

#include "base/files.h"
#include "base/memory.h"
#include "base/random.h"
#include "engines/data/row_reader.h"
#include "tests/unit.h"

static Text borrowed(const char *string)
{
    return (Text){.data = (char *)string, .length = string ? strlen(string) : 0};
}

/* `argument` is the pattern or the label. */
static Status try_score(RuleKind kind, const char *reply, const char *argument, float *out,
                        Error *err)
{
    Rule *rule;
    Text reply_text = borrowed(reply), label = borrowed(argument);
    TRY(rule_create(&rule, kind, kind == RULE_REGEX ? argument : NULL, err));
    Status status = rule_score(rule, &reply_text, &label, out, err);
    rule_destroy(rule);
    return status;
}

static void assert_score(RuleKind kind, const char *reply, const char *argument, float expected)
{
    Error err;
    float score = -1;
    assert_ok(try_score(kind, reply, argument, &score, &err));
    if (score != expected)
        fail_msg("\"%s\" against \"%s\" scores %g", reply, argument, score);
}

static void number_finds_the_final_answer(void **state)
{
    (void)state;
    static const char *const RIGHT[][2] = {
        {"3 + 4 = 7.", "7"},
        {"#### 18\nThen 5 more", "9 * 2 = 18\n#### 18"},
        {"#### 1\n#### $2 or 3", "2"},
        {"#### Step 1\nIt is 5", "5"},
        {"\\boxed{1} \\boxed{\\text{x} = 42} in 3 steps", "42"},
        {"\\boxed{7} #### 8", "8"},
        {"$1,234,567.50", "1234567.5"},
        {"\\boxed{1{,}000}", "1,000"},
        {"1,2,3", "3"},
        {"12,3456", "3456"},
        {"it is -5", "-5.0"},
        {"\xE2\x88\x92"
         "5",
         "-$5"},
        {"10-5", "5"},
        {"about .5", "0.50"},
        {"wait...5", "5"},
        {"007", "7"},
        {"-0", "0"},
        {"0.00001", "1e-5"},
        {"3/4", "0.75"},
        {"\\boxed{-\\frac{1}{10}}", "-0.1"},
        {"2/6", "\\dfrac{1}{3}"},
        {"50%", "50"},
        {"#### 1. Read it\n#### 2. **Add**\nSo \\boxed{42}.", "42"},
        {"#### 1) Read it\nIt is 5", "5"},
        {"#### 18. That is all.", "18"},
        {"#### 18.\nThen 5 more", "18"},
        {"\\boxed{3 + 4 = 7}", "7"},
        {"\\boxed {7} in 2 steps", "7"},
        {"\\boxed{\\frac12}", "0.5"},
        {"\\frac{3}4", "0.75"},
        {"\\boxed{25\\text{ cm}^2}", "25"},
        {"\\boxed{90^\\circ}", "90"},
        {"It is 5. I put it in \\boxed{}.", "5"},
        {"\\sqrt{9} is 3", "3"},
    };
    static const char *const WRONG[][2] = {
        {"", "0"},
        {NULL, "0"},
        {"none", "0"},
        {"18 or 19", "18"},
        {"#### 17\n18", "18"},
        {"-5", "5"},
        {"1.5", "15"},
        {"3/4", "1/4"},
        {"1,000", "0"},
        {"0/0", "0"},
        {"\\boxed{", "0"},
        {"9007199254740993", "9007199254740992"},
        {"1e99999", "1"},
        {"#### 1. Read it\n\\boxed{42}", "1"},
        {"\\boxed{2\\sqrt{3}}", "2"},
        {"\\boxed{2\\sqrt{3}}", "3"},
        {"\\boxed{4\\pi}", "4"},
        {"\\boxed{2^3}", "2"},
        {"\\boxed{1 or 2}", "1"},
        {"it is \\sqrt{3}", "3"},
    };
    for (size_t i = 0; i < LENGTH(RIGHT); i++)
        assert_score(RULE_NUMBER, RIGHT[i][0], RIGHT[i][1], 1);
    for (size_t i = 0; i < LENGTH(WRONG); i++)
        assert_score(RULE_NUMBER, WRONG[i][0], WRONG[i][1], 0);
}

static void a_marked_answer_survives_any_preamble(void **state)
{
    (void)state;
    static const char *const PIECES[] = {"1",        ",", ".",       "-",  "/", "e", "####",
                                         "\\boxed{", "}", "\\frac{", "}{", " ", "$", "000"};
    for (uint64_t seed = 0; seed < 2000; seed++) {
        Text reply = {0};
        for (uint64_t i = 0; i < 12; i++)
            text_appendf(&reply, "%s", PIECES[random_bits(seed, i) % LENGTH(PIECES)]);
        assert_score(RULE_NUMBER, reply.data, "987654", 0);
        text_appendf(&reply, "\n#### 987,654");
        assert_score(RULE_NUMBER, reply.data, "987654", 1);
        text_free(&reply);
    }
}

static void gsm8k_answers_equal_their_last_line(void **state)
{
    (void)state;
    const char *data = getenv("TROUPE_TEST_DATA");
    Path file = path_join(data ? data : "../shared/data", "gsm8k/test.jsonl");
    const char *path = file.text;
    if (!is_file(path))
        skip();
    Error err;
    RowReader *reader;
    const json_t *row;
    int n = 0;
    assert_ok(row_reader_open(&reader, path, &(ReadOptions){0}, &err));
    for (; row_reader_next(reader, &row, &err) == OK && row; n++) {
        const char *answer = json_member_string(row, "answer");
        Text digits = {0};
        for (const char *c = strrchr(answer, ' ') + 1; *c; c++)
            text_append(&digits, c, *c != ',');
        assert_score(RULE_NUMBER, digits.data, answer, 1);
        text_appendf(&digits, ".5");
        assert_score(RULE_NUMBER, digits.data, answer, 0);
        text_free(&digits);
    }
    assert_true(n > 100);
    row_reader_close(reader);
}

static void text_rules(void **state)
{
    (void)state;
    assert_score(RULE_EXACT, " Paris\n", "Paris ", 1);
    assert_score(RULE_EXACT, "paris", "Paris", 0);
    assert_score(RULE_EXACT, "Paris.", "Paris", 0);
    assert_score(RULE_EXACT, NULL, " ", 1);
    assert_score(RULE_REGEX, "so 42 it is", "\\d+ it", 1);
    assert_score(RULE_REGEX, "so 42", "^\\d", 0);
    assert_score(RULE_REGEX, NULL, "\\A\\z", 1);
    assert_score(RULE_LENGTH, "caf\xC3\xA9 \xF0\x9F\x99\x82", NULL, 6);
    assert_score(RULE_LENGTH, NULL, NULL, 0);
}

static void what_cannot_be_scored_is_an_error(void **state)
{
    (void)state;
    Error err;
    float score;
    assert_refused(try_score(RULE_NUMBER, "1", "many", &score, &err),
                   "no number in the label \"many\"");
    assert_refused(try_score(RULE_EXACT, "", NULL, &score, &err), "needs a label");
    assert_refused(try_score(RULE_REGEX, "", "(", &score, &err), "parenthesis");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(number_finds_the_final_answer),
        cmocka_unit_test(a_marked_answer_survives_any_preamble),
        cmocka_unit_test(gsm8k_answers_equal_their_last_line),
        cmocka_unit_test(text_rules),
        cmocka_unit_test(what_cannot_be_scored_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
