#include <math.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"
#include "tests/unit.h"

#define BAD "\xEF\xBF\xBD"

/* The expected values are what Python's bytes.decode(errors="replace") gives. */
static void invalid_utf8_is_replaced(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"a\xF0\x9F\x98\x80z", "a\xF0\x9F\x98\x80z"},
        {"a\xF0\x9F\x98", "a" BAD},
        {"\xE2\x82z\x80\x80", BAD "z" BAD BAD},
        {"\xC0\xAF", BAD BAD},
        {"\xED\xA0\x80", BAD BAD BAD},
        {"\xF4\x90\x80\x80", BAD BAD BAD BAD},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        Text text = {0};
        text_append_lossy(&text, cases[i][0], strlen(cases[i][0]));
        assert_string_equal(text.data, cases[i][1]);
        text_free(&text);
    }
}

/* Bounds are five standard errors. */
static void neighbouring_keys_give_unrelated_numbers(void **state UNUSED)
{
    enum { N = 40000 };
    double mean = 0, square = 0, product = 0;
    int first_places[4] = {0};
    for (int i = 0; i < N; i++) {
        double x = random_normal(random_key(0, STREAM_SAMPLING, i), 0);
        mean += x / N;
        square += x * x / N;
        product += x * random_normal(random_key(0, STREAM_SAMPLING, i + 1), 0) / N;
        int order[4];
        random_permutation((uint64_t)i, order, 4);
        first_places[order[0]]++;
    }
    assert_near(mean, 0, 5 / sqrt(N));
    assert_near(square, 1, 5 * sqrt(2.0 / N));
    assert_near(product, 0, 5 / sqrt(N));
    for (int i = 0; i < 4; i++)
        assert_near(first_places[i], N / 4.0, 5 * sqrt(N * 3 / 16.0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(invalid_utf8_is_replaced),
        cmocka_unit_test(neighbouring_keys_give_unrelated_numbers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
