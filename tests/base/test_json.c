#include "base/json.h"
#include "base/memory.h"
#include "tests/engines/store/scratch.h"

static Error err;

static void what_python_writes_is_read(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"[NaN,-Infinity, Infinity,1e999,1.5]",
         "[null,\"-Infinity\",\"Infinity\",\"Infinity\",1.5]"},
        {"[\"NaN \\\" NaN\\\\\",NaN]", "[\"NaN \\\" NaN\\\\\",null]"},
        {"[\"a\\ud83d\",\"\\uDE00b\"]", "[\"a\\uFFFD\",\"\\uFFFDb\"]"},
        {"[\"\\ud83d\\ud83d\\ude00\\ud7ff\"]", "[\"\\uFFFD\\uD83D\\uDE00\\uD7FF\"]"},
        {"[\"\\\\ud83d\",NaN]", "[\"\\\\ud83d\",null]"},
        {"[NaNa]"},
        {"[\"\\ud83"},
        {"[\"\\"},
        {""},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        json_t *value = json_parse_python(cases[i][0], strlen(cases[i][0]), 0);
        char *dump = json_dumps(value, JSON_COMPACT | JSON_ENSURE_ASCII);
        assert_string_equal(dump ? dump : "refused", cases[i][1] ? cases[i][1] : "refused");
        free(dump);
        json_decref(value);
    }
}

static Status read_bytes(const char *bytes, size_t length, json_t **out)
{
    put_bytes("config.json", bytes, length);
    return json_read_object(path_join(scratch.text, "config.json").text, out, &err);
}

static void a_file_may_hold_a_huge_integer(void **state UNUSED)
{
    const char *text = "{\"b\": 1000000000000000019884624838656, \"c\": 2}";
    json_t *object;
    assert_ok(read_bytes(text, strlen(text), &object));
    assert_int_equal(json_integer_value(json_object_get(object, "c")), 2);
    json_decref(object);
}

static void a_setting_that_is_not_finite_is_refused(void **state UNUSED)
{
    static const char *const texts[] = {"{\n\"a\": NaN}", "{\n\"a\": Infinity}",
                                        "{\n\"a\": [-Infinity]}",
                                        "{\"b\": 100000000000000000000,\n\"a\": NaN}"};
    json_t *object;
    for (size_t i = 0; i < LENGTH(texts); i++)
        assert_refused(read_bytes(texts[i], strlen(texts[i]), &object),
                       "config.json:2: not valid JSON: JSON has no NaN or Infinity");
}

static void utf16_and_too_many_values_are_named(void **state UNUSED)
{
    json_t *object;
    assert_refused(read_bytes("\xFF\xFE{\0}\0", 6, &object), "config.json: the file is UTF-16");
    size_t length = MAX_JSON_VALUES + 1;
    char *bytes = memset(NEW(char, length), ',', length);
    assert_refused(read_bytes(bytes, length, &object), "config.json: more than the limit of");
    assert_refused(read_bytes(memset(bytes, '[', 3000), 3000, &object), "nested deeper");
    free(bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_python_writes_is_read),
        SCRATCH_TEST(a_file_may_hold_a_huge_integer),
        SCRATCH_TEST(a_setting_that_is_not_finite_is_refused),
        SCRATCH_TEST(utf16_and_too_many_values_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
