#include "engines/data/row_reader.h"

#include "base/memory.h"
#include "base/random.h"
#include "tests/engines/data/default_reader.h"
#include "tests/engines/store/scratch.h"

/* Appends "line=text " for the field "t" of each row. */
static Status summarize(RowReader *reader, Text *out, Error *err)
{
    for (;;) {
        const json_t *row;
        TRY(row_reader_next(reader, &row, err));
        if (!row)
            return OK;
        text_appendf(out, "%d=", (int)row_reader_line(reader));
        TRY(row_reader_text(reader, "t", out, err));
        text_appendf(out, " ");
    }
}

static Status read_bytes(const char *name, const char *bytes, size_t length, Text *out, Error *err)
{
    RowReader *reader;
    *out = (Text){0};
    put_bytes(name, bytes, length);
    TRY(open_rows(&reader, path_join(scratch.text, name).text, err));
    *out = text_from("", 0);
    Status status = summarize(reader, out, err);
    row_reader_close(reader);
    if (status)
        text_free(out);
    return status;
}

static void rows_have_their_lines(void **state)
{
    (void)state;
    static const char *const CASES[][2] = {
        {"", ""},
        {" [ ] \n", ""},
        {"{\"t\":\"a\"}\n\n \t\n{\"t\":\"b\"}", "1=a 4=b "},
        {"\xEF\xBB\xBF{\"t\":\"a\"}\r\n\r\n\xEF\xBB\xBF{\"t\":\"b\"}\r\n", "1=a 3=b "},
        {"{\"t\":\"a\"}\r{\"t\":\"b\"}\r", "1=a 2=b "},
        {"[{\"t\":\"a\"},{\"t\":\"b\"}]", "1=a 1=b "},
        {"\xEF\xBB\xBF\r\n[\r\n {\r\n\"t\":\"}\\\\\"\r\n},\r\n{\"t\":\"\\\"],\",\"u\":[{}]},\r\n]",
         "3=}\\ 6=\"], "},
        {"{\"t\":\"a\",\"id\":18446744073709551615}", "1=a "},
    };
    for (size_t i = 0; i < LENGTH(CASES); i++) {
        Error err;
        Text rows;
        assert_ok(read_bytes("f", CASES[i][0], strlen(CASES[i][0]), &rows, &err));
        assert_string_equal(rows.data, CASES[i][1]);
        text_free(&rows);
    }
}

static void faults_name_line_and_cause(void **state)
{
    (void)state;
    static const char *const CASES[][3] = {
        {"f", "{\"t\":\"a\"}\n{\"t\":\"b", "f:2: not valid JSON"},
        {"f", "{\"t\":\"a\"}\n{\"t\":\"b", "cut short"},
        {"f", "[{\"t\":\"a\"},\n{\n\"t\":\nnope}]", "f:4: not valid JSON"},
        {"f", "[{\"t\":\"a\"}\n{\"t\":\"a\"}]", "f:2: expected \",\""},
        {"f", "[{\"t\":\"a\"},\n", "no closing \"]\""},
        {"f", "[{\"t\":\"a\"}]\n[]", "f:2: text follows"},
        {"f", "[\n\"a\"]", "f:2: the row is a string"},
        {"f", "{\n\"t\":\"a\"\n}", "each line must hold one JSON object"},
        {"f", "{\"t\":\"a\",\"t\":\"b\"}", "duplicate"},
        {"f", "{\"t\":\"caf\xE9\"}", "save the file as UTF-8"},
        {"f", "{\"t\":\"a\",\"u\":NaN}", "JSON has no NaN"},
        {"f", "\n{\"t\":null}", "f:2: field \"t\" is null"},
        {"f", "{\"t\":[{\"role\":\"user\"}]}", "is a list; expected a string"},
        {"f", "{\"u\":1,\"v\":2}", "f:1: no field \"t\" (the row has \"u\", \"v\")"},
        {"f", "\x1F\x8B\x08", "f: the gzip data ends early"},
        {"f", "\xFF\xFE{", "f: the file is UTF-16; save it as UTF-8"},
        {"f", "t,u\na,b\n", "if this is CSV, TSV or text, set `format`"},
    };
    for (size_t i = 0; i < LENGTH(CASES); i++) {
        Error err;
        Text rows;
        assert_refused(read_bytes(CASES[i][0], CASES[i][1], strlen(CASES[i][1]), &rows, &err),
                       CASES[i][2]);
    }
}

static void size_and_depth_are_limited(void **state)
{
    (void)state;
    Error err;
    Text rows;
    char *bytes = NEW(char, MAX_ROW_BYTES + 1);
    memset(bytes, '[', MAX_ROW_BYTES + 1);
    assert_refused(read_bytes("f", bytes, 100000, &rows, &err), "limit of 2048 levels");
    bytes[0] = '{';
    assert_refused(read_bytes("f", bytes, MAX_ROW_BYTES + 1, &rows, &err), "limit of 16 MiB");
    free(bytes);
}

static json_t *random_rows(uint64_t key)
{
    static const char ALPHABET[] = "\"\\{}[],\n\r a"; /* Its NUL is drawn too. */
    json_t *rows = json_array();
    for (uint64_t i = 0; i < key % 5; i++) {
        char text[8];
        for (uint64_t j = 0; j < sizeof text; j++)
            text[j] = ALPHABET[random_bits(key, i * sizeof text + j) % sizeof ALPHABET];
        json_array_append_new(
            rows, json_pack("{s:s%,s:[{s:s%}]}", "t", text, sizeof text, "u", "v", text, i));
    }
    return rows;
}

static void arrays_split_as_jansson_wrote_them(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 200; seed++) {
        Error err;
        RowReader *reader;
        json_t *rows = random_rows(random_bits(seed, 0));
        char *dump = json_dumps(rows, JSON_INDENT(seed % 3));
        put_text("f", dump);
        assert_ok(open_rows(&reader, path_join(scratch.text, "f").text, &err));
        for (size_t i = 0; i <= json_array_size(rows); i++) {
            const json_t *row;
            assert_ok(row_reader_next(reader, &row, &err));
            assert_true(i < json_array_size(rows) ? json_equal(row, json_array_get(rows, i))
                                                  : !row);
        }
        row_reader_close(reader);
        Text cut;
        assert_refused(read_bytes("f", dump, 1 + seed % (strlen(dump) - 1), &cut, &err), "f:");
        free(dump);
        json_decref(rows);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(rows_have_their_lines),
        SCRATCH_TEST(faults_name_line_and_cause),
        SCRATCH_TEST(size_and_depth_are_limited),
        SCRATCH_TEST(arrays_split_as_jansson_wrote_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
