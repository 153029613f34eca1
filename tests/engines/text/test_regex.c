#include "engines/text/regex.h"
#include "tests/unit.h"

static Error err;

/* `expected` lists every match as "start-end ". */
static void assert_matches(Regex *regex, const char *text, size_t length, const char *expected)
{
    Text spans = text_from("", 0);
    for (RegexMatch match = {0};;) {
        assert_ok(regex_next(regex, text, length, &match, &err));
        if (!match.found)
            break;
        text_appendf(&spans, "%zu-%zu ", match.start, match.end);
    }
    assert_string_equal(spans.data, expected);
    text_free(&spans);
    regex_destroy(regex);
}

static Regex *compiled(const char *pattern)
{
    Regex *regex = NULL;
    assert_ok(regex_compile(&regex, pattern, strlen(pattern), &err));
    return regex;
}

static void offsets_count_bytes_and_pass_nul(void **state)
{
    (void)state;
    assert_matches(compiled("\\p{L}+"), "é1\0ab", 6, "0-2 4-6 ");
}

static void empty_matches_advance_by_whole_characters(void **state)
{
    (void)state;
    assert_matches(compiled("\\d*"), "é12é", 6, "0-0 2-4 6-6 ");
    assert_matches(compiled("\\d*"), NULL, 0, "0-0 ");
}

static void a_match_never_starts_before_the_last_one_ends(void **state)
{
    (void)state;
    assert_matches(compiled("(?<=\\Ka)a|a"), "aaa", 3, "0-1 1-2 2-3 ");
}

static void a_literal_has_no_operators(void **state)
{
    (void)state;
    Regex *regex = NULL;
    assert_ok(regex_compile_literal(&regex, ".\\", 2, &err));
    assert_matches(regex, "a\\.\\", 4, "2-4 ");
}

static void a_bad_pattern_is_quoted(void **state)
{
    (void)state;
    Regex *regex = NULL;
    assert_refused(regex_compile(&regex, "a(", 2, &err), "'a(' is not a valid");
    assert_refused(regex_compile(&regex, "a\xF0", 2, &err), "not valid UTF-8");
}

static void endless_backtracking_is_an_error(void **state)
{
    (void)state;
    const char *text = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!";
    Regex *regex = compiled("^(a|aa)+$");
    RegexMatch match;
    assert_refused(regex_search(regex, text, strlen(text), 0, &match, &err), "gave up");
    regex_destroy(regex);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(offsets_count_bytes_and_pass_nul),
        cmocka_unit_test(empty_matches_advance_by_whole_characters),
        cmocka_unit_test(a_match_never_starts_before_the_last_one_ends),
        cmocka_unit_test(a_literal_has_no_operators),
        cmocka_unit_test(a_bad_pattern_is_quoted),
        cmocka_unit_test(endless_backtracking_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
