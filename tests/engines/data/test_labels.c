#include "engines/data/labels.h"

#include <stdlib.h>

#include "base/memory.h"
#include "tests/captured_log.h"

/* `labels` is a JSON list with one for each row. */
static Status learn(LabelSet *set, Task given, Task stored, const char *labels, Error *err)
{
    json_t *rows = json_loads(labels, 0, NULL);
    Status status = label_set_begin(set, &given, err);
    for (size_t i = 0; i < json_array_size(rows) && status == OK; i++) {
        char where[32];
        snprintf(where, sizeof where, "rows:%zu", i + 1);
        status = label_set_admit(set, json_array_get(rows, i), where, err);
    }
    json_decref(rows);
    return status ? status : label_set_settle(set, &stored, err);
}

#define NAMES(...)                                                 \
    {                                                              \
        (char *[]){__VA_ARGS__}, LENGTH(((char *[]){__VA_ARGS__})) \
    }

static void labels_give_problem_names_and_targets(void **state UNUSED)
{
    const struct {
        const char *labels;
        Problem problem;
        const char *names;
        float first[3]; /* The first row's targets. */
        Task given, stored;
    } cases[] = {
        {"[1, 0]", PROBLEM_SINGLE_LABEL, "LABEL_0, LABEL_1", {1}},
        {"[\" 2\", \"0\"]", PROBLEM_SINGLE_LABEL, "LABEL_0, LABEL_1, LABEL_2", {2}},
        {"[\"pos \", \"neg\", \"pos\"]", PROBLEM_SINGLE_LABEL, "neg, pos", {1}},
        {"[true, false]", PROBLEM_SINGLE_LABEL, "false, true", {1}},
        {"[1.0, 0.0]", PROBLEM_REGRESSION, "LABEL_0", {1}},
        {"[\"3\", \"-2.5\"]", PROBLEM_REGRESSION, "LABEL_0", {3}},
        {"[[1.5, -2], [0, 1]]", PROBLEM_REGRESSION, "LABEL_0, LABEL_1", {1.5F, -2}},
        {"[[0, 1], [1, 1]]", PROBLEM_MULTI_LABEL, "LABEL_0, LABEL_1", {0, 1}},
        {"[[0.25, 1.0], [1, 0]]", PROBLEM_MULTI_LABEL, "LABEL_0, LABEL_1", {0.25F, 1}},
        {"[[0, 1], [2], []]", PROBLEM_MULTI_LABEL, "LABEL_0, LABEL_1, LABEL_2", {1, 1, 0}},
        {"[\"b\", [\"a\", \"c\"]]", PROBLEM_MULTI_LABEL, "a, b, c", {0, 1, 0}},
        {"[1, \"no\"]", PROBLEM_SINGLE_LABEL, "yes, no", {1}, {NAMES("yes", "no")}},
        {"[-1, 1]", PROBLEM_SINGLE_LABEL, "1, -1", {1}, {NAMES("1", "-1")}},
        {"[4, 5]", PROBLEM_REGRESSION, "stars", {4}, {NAMES("stars")}},
        {"[4, 5]", PROBLEM_REGRESSION, "LABEL_0", {4}, {.problem = PROBLEM_REGRESSION}},
        {"[1.0, 0.0]", PROBLEM_SINGLE_LABEL, "LABEL_0, LABEL_1", {1}, {{0}, PROBLEM_SINGLE_LABEL}},
        {"[1, 0]", PROBLEM_REGRESSION, "score", {1}, .stored = {NAMES("score")}},
        {"[\"a\"]", PROBLEM_SINGLE_LABEL, "z, a", {1}, .stored = {NAMES("z", "a")}},
        {"[1, 0]", PROBLEM_SINGLE_LABEL, "LABEL_0, LABEL_1", {1}, .stored = {NAMES("a", "b", "c")}},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        LabelSet set;
        Floats targets;
        Error err;
        assert_ok(learn(&set, cases[i].given, cases[i].stored, cases[i].labels, &err));
        Text names = label_names_describe(&set.names);
        assert_string_equal(names.data, cases[i].names);
        assert_int_equal(set.problem, cases[i].problem);
        json_t *rows = json_loads(cases[i].labels, 0, NULL);
        assert_ok(label_set_targets(&set, json_array_get(rows, 0), &targets, &err));
        assert_int_equal(targets.n, set.problem == PROBLEM_SINGLE_LABEL ? 1 : set.names.n);
        assert_memory_equal(targets.at, cases[i].first, (size_t)targets.n * sizeof(float));
        free(targets.at);
        json_decref(rows);
        text_free(&names);
        label_set_free(&set);
    }
}

static void unclear_labels_are_refused(void **state UNUSED)
{
    const struct {
        const char *labels, *message;
        Task given;
    } cases[] = {
        {"[0, 1, -1]", "rows:3: label -1 is not among"},
        {"[\"label\", \"0\", \"1\"]", "rows:1: the label is a name, but that of rows:2"},
        {"[\"a\", \"a\"]", "every row has the label a"},
        {"[0, 0]", "every row has the label 0"},
        {"[\"4,5\", \"1,25\"]", "rows:1: a label such as 1,25 could be"},
        {"[[], []]", "is empty"},
        {"[0, 123456789]", "more than the limit"},
        {"[{\"a\": 1}]", "rows:1: the label must be a name"},
        {"[[[1]]]", "rows:1: the label must be a name"},
        {"[[0, 1], [1]]", "rows:2: expected names, or a 0 or 1"},
        {"[[1.5, 2], [1.5]]", "rows:2: the label must be 2 numbers"},
        {"[1e300]", "rows:1: the label must be 1 number"},
        {"[1, \"x\"]", "rows:2: the label must be a number", {.problem = PROBLEM_REGRESSION}},
        {"[[0, 1]]", "rows:1: the label is a list", {.problem = PROBLEM_SINGLE_LABEL}},
        {"[1, 0]", "rows:2: label 0 is not among the 2 labels (1, 2)", {NAMES("1", "2")}},
        {"[]", "has a twice", {NAMES("a", "a")}},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        LabelSet set;
        Error err;
        assert_refused(learn(&set, cases[i].given, (Task){0}, cases[i].labels, &err),
                       cases[i].message);
        label_set_free(&set);
    }
}

static void likely_slips_are_warned_of(void **state UNUSED)
{
    const char *const cases[][2] = {{"[\"pos\", \"neg\", \"POS.\"]", "POS. and pos are spelled"},
                                    {"[1.0, 0.0]", "classify.problem=single_label"},
                                    {"[1, 2, 3]", "from 0 to 3, and the rows have only 3"}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        LabelSet set;
        Error err;
        capture_log();
        assert_ok(learn(&set, (Task){0}, (Task){0}, cases[i][0], &err));
        assert_logged(cases[i][1]);
        label_set_free(&set);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(labels_give_problem_names_and_targets),
        cmocka_unit_test(unclear_labels_are_refused),
        SCRATCH_TEST(likely_slips_are_warned_of),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
