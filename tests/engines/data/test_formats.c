/* CSV, TSV, text and gzip. Python's tests compare them, and Parquet, with other readers. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "engines/data/row_reader.h"
#include "tests/engines/data/default_reader.h"
#include "tests/engines/store/scratch.h"

typedef struct {
    const char *name, *content, *expected;
    ReadOptions options;
} Case;

#define HEADED         \
    {                  \
        .header = true \
    }

/* Appends "line{key=value,...} " for each row. */
static Status summarize(const char *name, const ReadOptions *options, Text *out, Error *err)
{
    RowReader *reader;
    const json_t *row;
    Status status;
    TRY(row_reader_open(&reader, path_join(scratch.text, name).text, options, err));
    while ((status = row_reader_next(reader, &row, err)) == OK && row) {
        const char *key, *joint = "";
        json_t *value;
        text_appendf(out, "%d{", (int)row_reader_line(reader));
        json_object_foreach((json_t *)row, key, value)
        {
            text_appendf(out, "%s%s=%s", joint, key, json_string_value(value));
            joint = "|";
        }
        text_appendf(out, "}");
    }
    row_reader_close(reader);
    return status;
}

static void assert_rows(const char *name, const ReadOptions *options, const char *expected)
{
    Error err;
    Text rows = text_from("", 0);
    assert_ok(summarize(name, options, &rows, &err));
    assert_string_equal(rows.data, expected);
    text_free(&rows);
}

static void put_packed(const char *name, const char *text)
{
    gzFile file = gzopen(path_join(scratch.text, name).text, "wb1");
    gzputs(file, text);
    gzclose(file);
}

static const Case READABLE[] = {
    {"f.csv", "", "", HEADED},
    {"f.csv", "a,b\n1, 2 \n\n,\n3,\n4,5,,", "2{a=1|b= 2 }5{a=3|b=}6{a=4|b=5}", HEADED},
    {"f.csv", "\"a\", b\n\"x,\"\"y\"\"\n\nz\",\"\"\n5\" nail,c",
     "2{a=x,\"y\"\n\nz|b=}5{a=5\" nail|b=c}", HEADED},
    {"f.csv", "a;b\nx, y;1,5\n", "2{a=x, y|b=1,5}", HEADED},
    {"f.csv", "x, y;1\nz;0\n", "1{0=x, y|1=1}2{0=z|1=0}"},
    {"f.csv", "x; y\nz\n", "1{0=x; y}2{0=z}"},
    {"f.csv", "sep=|\na|b\n1,2|3\n", "3{a=1,2|b=3}", HEADED},
    {"f.csv", "a:b\n1:2\n", "2{a=1|b=2}", {.header = true, .delimiter = ":"}},
    {"f.csv", ",a\n0,x\n", "2{0=0|a=x}", HEADED},
    {"f.tsv", "\"x\" said he\t1\n\"y\"\t0", "1{0=\"x\" said he|1=1}2{0=\"y\"|1=0}"},
    {"f.tsv", "\"x\t1\ny\t0\nz\"\t1\n", "1{0=\"x|1=1}2{0=y|1=0}3{0=z\"|1=1}"},
    {"f.tsv", "a\t1\n\"x\t1\ny\t0\n", "1{0=a|1=1}2{0=\"x|1=1}3{0=y|1=0}"},
    {"f.tsv", "a\tb\n1\t\"x\n\"\"y\"\"\"\n\"\t\"\t2", "2{a=1|b=x\n\"y\"}4{a=\t|b=2}", HEADED},
    {"f.tsv", "\"y\"\t0", "1{0=\"y\"|1=0}", {.quotes = QUOTES_OFF}},
    {"f.dat", "a\tb\n", "1{0=a|1=b}", {.format = FILE_TSV}},
    {"f.txt", "\n a \n \nb\nc", "2{text= a }4{text=b}5{text=c}"},
    {"f.txt", "\na\nb\n \n\nc\n", "2{text=a\nb}6{text=c}", {.sample_by = BY_PARAGRAPH}},
    {"f.txt", "\na\n\nb\n", "1{text=\na\n\nb\n}", {.sample_by = BY_DOCUMENT}},
    {"f.txt", "\n \n", "", {.sample_by = BY_DOCUMENT}},
    {"f.jsonl", "{\"a\":\"b\"}\n", "1{a=b}"},
};

static void ordinary_differences_give_the_same_rows(void **state UNUSED)
{
    for (const Case *c = READABLE; c < READABLE + LENGTH(READABLE); c++) {
        Text windows = text_from("\xEF\xBB\xBF", 3);
        for (const char *byte = c->content; *byte; byte++)
            text_append(&windows, *byte == '\n' ? "\r\n" : byte, 1 + (*byte == '\n'));
        char *packed = string_format("%s.gz", c->name);
        put_text(c->name, c->content);
        assert_rows(c->name, &c->options, c->expected);
        put_packed(packed, windows.data);
        assert_rows(packed, &c->options, c->expected);
        free(packed);
        text_free(&windows);
    }
}

static void faults_name_line_and_cause(void **state UNUSED)
{
    static const Case CASES[] = {
        {"f.csv", "a,b\n1,2\nx, y,3\n", "f.csv:3: split at \",\", the row has 3 cells", HEADED},
        {"f.tsv", "a\tb\n1\n", "f.tsv:2: split at tabs, the row has 1 cell,", HEADED},
        {"f.csv", "Report\na,b\n", "remove any title", HEADED},
        {"f.csv", "a,b\n1,\"x\n2,y\n", "f.csv:2: a quoted cell", HEADED},
        {"f.csv", "a,b\n1, \"x\"\n", "f.csv:2: a quoted cell must start right after", HEADED},
        {"f.csv", "a,a\n1,2\n", "f.csv:1: two columns are named \"a\"", HEADED},
        {"f.csv", "a,b\n1,caf\xE9\n", "f.csv:2: field \"b\" is not valid UTF-8", HEADED},
        {"f.csv", "\xE9\n", "f.csv:1: the header is not valid UTF-8", HEADED},
        {"f.csv", "a\n", "one ASCII character", {.delimiter = "::"}},
        {"f.txt", "a\ncaf\xE9\n", "f.txt:2: field \"text\" is not valid UTF-8"},
        {"f.txt", "{\"a\":\"b\"}\n", "starts as JSON"},
        {"f.csv", "PK\x03\x04", "save the sheet as CSV"},
        {"f.parquet", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
    };
    for (const Case *c = CASES; c < CASES + LENGTH(CASES); c++) {
        Error err;
        Text rows = {0};
        put_text(c->name, c->content);
        assert_refused(summarize(c->name, &c->options, &rows, &err), c->expected);
        text_free(&rows);
    }
}

/* Rows, line endings and the end of the packed data fall anywhere in the reader's chunks. */
static void long_files_are_read_whole_or_refused(void **state UNUSED)
{
    for (uint64_t seed = 0; seed < 4; seed++) {
        Error err;
        Text file = {0}, expected = {0}, packed, rows = {0};
        for (int line = 1; line < 40000; line += 2) {
            int value = (int)(random_bits(seed, (uint64_t)line) % 1000);
            text_appendf(&file, "\"%d\r\n\",\r\n", value);
            text_appendf(&expected, "%d{0=%d\n|1=}", line, value);
        }
        put_packed("f.csv.gz", file.data);
        assert_rows("f.csv.gz", &(ReadOptions){0}, expected.data);
        assert_ok(file_read(path_join(scratch.text, "f.csv.gz").text, SIZE_MAX, &packed, &err));
        put_bytes("f.csv.gz", packed.data, packed.length - 1 - seed * 5000);
        assert_refused(summarize("f.csv.gz", &(ReadOptions){0}, &rows, &err), "cut short");
        packed.data[packed.length - 5] ^= 1;
        put_bytes("f.csv.gz", packed.data, packed.length);
        assert_refused(summarize("f.csv.gz", &(ReadOptions){0}, &rows, &err), "damaged");
        Text *texts[] = {&file, &expected, &packed, &rows};
        for (size_t i = 0; i < LENGTH(texts); i++)
            text_free(texts[i]);
    }
}

static void a_number_names_a_column_unless_a_header_does(void **state UNUSED)
{
    Error err;
    RowReader *reader;
    const json_t *row;
    put_text("f.csv", "a,b,0\nx,y,z\n");
    assert_ok(open_rows(&reader, path_join(scratch.text, "f.csv").text, &err));
    assert_ok(row_reader_next(reader, &row, &err));
    assert_string_equal(json_string_value(row_reader_field(reader, "1")), "y");
    assert_string_equal(json_string_value(row_reader_field(reader, "0")), "z");
    assert_string_equal(json_string_value(row_reader_field(reader, "B")), "y");
    assert_null(row_reader_field(reader, "3"));
    assert_null(row_reader_field(reader, "1st"));
    row_reader_close(reader);
}

static void looking_for_parquet_takes_nothing_from_a_pipe(void **state UNUSED)
{
    Path path = scratch_file("f.bin");
    assert_int_equal(mkfifo(path.text, 0600), 0);
    int ends = open(path.text, O_RDWR | O_NONBLOCK);
    char bytes[] = "PAR1\x15";
    assert_int_equal(write(ends, bytes, sizeof bytes), sizeof bytes);
    assert_false(is_parquet_file(path.text));
    assert_int_equal(read(ends, bytes, sizeof bytes), sizeof bytes);
    close(ends);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(ordinary_differences_give_the_same_rows),
        SCRATCH_TEST(faults_name_line_and_cause),
        SCRATCH_TEST(long_files_are_read_whole_or_refused),
        SCRATCH_TEST(a_number_names_a_column_unless_a_header_does),
        SCRATCH_TEST(looking_for_parquet_takes_nothing_from_a_pipe),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
