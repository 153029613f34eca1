/* Errors and limits. Given an argument, it renders rows from standard input for the comparisons
 * with jinja2 and transformers. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "engines/data/row_reader.h"
#include "engines/text/jinja/jinja.h"
#include "tests/unit.h"

static Status render(const Text *source, const json_t *variables, Text *out, Error *problem)
{
    Jinja *jinja;
    TRY(jinja_compile(&jinja, "t", source, problem));
    Status status = jinja_render(jinja, variables, out, problem);
    jinja_destroy(jinja);
    return status;
}

static void assert_stops(const char *template, const char *message)
{
    Text source = text_from(template, strlen(template)), out = {0};
    json_t *variables = json_object();
    Error problem;
    assert_int_equal(render(&source, variables, &out, &problem), BAD_INPUT);
    if (!strstr(problem.message, message))
        fail_msg("%s", problem.message);
    assert_int_equal(out.length, 0);
    json_decref(variables);
    text_free(&source);
}

static void errors_name_the_line(void **state UNUSED)
{
    static const char *const CASES[][2] = {
        {"a\n{% include 'x' %}", "t:2: the tag 'include' is not supported"},
        {"a\r\n\r\n{{ 1 | wordwrap }}", "t:3: the filter 'wordwrap' is not supported"},
        {"{#\n#}{{ 1 is prime }}", "t:2: the test 'prime' is not supported"},
        {"\n{{ [].append(1) }}", "t:2: the function or method 'append' is not supported"},
        {"{{ 1 | round(1, 'ceil') }}", "t:1: 'round' is given an argument that is not supported"},
        {"\n{% if 1 %}\n\na", "t:2: the block has no 'endif'"},
        {"{% for a in b %}\n{% endif %}", "t:2: expected 'endfor', not 'endif'"},
        {"\n{% endif %}", "t:2: 'endif' belongs to no open block"},
        {"\n{{ (1 }}\n\n", "t:2: "},
        {"{{ 'a }}", "t:1: a string has no closing quote"},
        {"{% break %}", "t:1: 'break' is not directly in a loop"},
        {"{{ 'a' +\nb.c }}", "t:2: 'b' is undefined"},
        {"\n\n{{ raise_exception('No ' ~ 1) }}", "t:3: the template says: No 1"},
        {"\n\xFF", "t:2: the template is not UTF-8"},
        {"{{ 2 ** 64 }}", "past 64 bits"},
    };
    for (size_t i = 0; i < LENGTH(CASES); i++)
        assert_stops(CASES[i][0], CASES[i][1]);
}

static void time_and_memory_are_bounded(void **state UNUSED)
{
    static const char *const CASES[][2] = {
        {"{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% break %}{% endfor %}"
         "{% endfor %}",
         "limit of 20000000 steps"},
        {"{% set s = 'abcdefgh' * 999999 %}{% for a in range(999) %}{{ 'z' in s }}{% endfor %}",
         "limit of 20000000 steps"},
        {"{{ range(10 ** 12) }}", "limit of 100000 items"},
        {"{{ 'abcdefgh' * 10 ** 12 }}", "limit of 16 MiB"},
        {"{{ [1] * 10 ** 12 }}", "limit of 256 MiB"},
        {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "limit of 400 levels"},
        {"{% set n = namespace(a=[]) %}{% for i in range(999) %}{% set n.a = [n.a] %}{% endfor %}"
         "{{ n.a | tojson }}",
         "limit of 400 levels"},
    };
    for (size_t i = 0; i < LENGTH(CASES); i++)
        assert_stops(CASES[i][0], CASES[i][1]);
}

static void deep_and_large_sources_are_refused(void **state UNUSED)
{
    static const char *const CASES[][4] = {
        {"{{", "(", "1", ")"},         {"{{", "[", "1", "]"}, {"{{", "not ", "1", ""},
        {"{{", "-", "1", ""},          {"{{", "1+", "1", ""}, {"{{ 1", "|int", "", ""},
        {"", "{% if 1 %}", "{{1", ""},
    };
    for (size_t i = 0; i < LENGTH(CASES); i++) {
        Text source = text_from(CASES[i][0], strlen(CASES[i][0]));
        for (int k = 0; k <= 2 * 5000; k++)
            text_appendf(&source, "%s", CASES[i][k < 5000 ? 1 : k == 5000 ? 2 : 3]);
        text_appendf(&source, "}}");
        assert_stops(source.data, "limit of 400 levels");
        text_appendf(&source, "%*s", JINJA_MAX_SOURCE_BYTES, "");
        assert_stops(source.data, "larger than the limit");
        text_free(&source);
    }
}

static int render_rows(void)
{
    RowReader *reader;
    Error problem;
    const json_t *row;
    TRY(row_reader_open(&reader, "-", &(ReadOptions){0}, &problem));
    while (row_reader_next(reader, &row, &problem) == OK && row) {
        Text source = {0}, out = {0};
        bool failed = row_reader_text(reader, "template", &source, &problem) ||
                      render(&source, json_object_get(row, "variables"), &out, &problem);
        json_t *answer = failed ? json_pack("{ss}", "error", problem.message)
                                : json_pack("{so}", "text", json_from_text(&out));
        json_write_line(stdout, answer);
        json_decref(answer);
        text_free(&out);
        text_free(&source);
    }
    row_reader_close(reader);
    return 0;
}

int main(int argc, char **argv UNUSED)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(errors_name_the_line),
        cmocka_unit_test(time_and_memory_are_bounded),
        cmocka_unit_test(deep_and_large_sources_are_refused),
    };
    return argc > 1 ? render_rows() : cmocka_run_group_tests(tests, NULL, NULL);
}
