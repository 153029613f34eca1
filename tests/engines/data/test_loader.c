/* With the arguments TOKENIZER FILE OPTIONS, prints the file's rows for tests/support/rows.py. */
#include "engines/data/loader.h"

#include "actors/telemetry/sample_json.h"
#include "base/memory.h"
#include "tests/captured_log.h"
#include "tests/engines/data/default_reader.h"

static Status load(const char *folder, const char *path, DataOptions options, RowSink sink,
                   RowCounts *counts, Error *err)
{
    Tokenizer *tokenizer = NULL;
    RowReader *reader = NULL;
    Status status = tokenizer_load(&tokenizer, folder, err);
    if (status == OK && (status = open_rows(&reader, path, err)) == OK) {
        options.eos = options.eos ? options.eos : tokenizer_eos(tokenizer);
        status = rows_load(reader, "rows", &options, tokenizer, sink, counts, err);
    }
    row_reader_close(reader);
    tokenizer_destroy(tokenizer);
    return status;
}

static Status print_row(void *context UNUSED, Row *row, Error *err UNUSED)
{
    json_t *line =
        json_pack("{sosososososs?sf}", "prompt", json_from_tokens(&row->prompt_ids), "chosen",
                  json_from_tokens(&row->chosen), "rejected", json_from_tokens(&row->rejected),
                  "trained", json_from_tokens(&row->trained), "extra", json_from_text(&row->extra),
                  "label", row->label.data, "margin", row->margin);
    json_write_line(stdout, line);
    json_decref(line);
    row_free(row);
    return OK;
}

static int print_rows(const char *folder, const char *path, const char *settings)
{
    json_t *given = json_loads(settings, 0, NULL);
    DataOptions options = {.max_length = 4096};
    FieldNames *names = &options.fields;
    if (json_unpack(given, "{sis?is?is?is?ss?ss?ss?ss?ss?ss?ss?ss?ss?ss?s!}", "kind", &options.kind,
                    "max_length", &options.max_length, "max_prompt_length",
                    &options.max_prompt_length, "overlong", &options.overlong, "system",
                    &options.format.system, "template", &options.format.prompt_template, "prompt",
                    &names->prompt, "label", &names->label, "chosen", &names->chosen, "rejected",
                    &names->rejected, "completion", &names->completion, "messages",
                    &names->messages, "text", &names->text, "score", &names->score, "margin",
                    &names->margin))
        abort();
    RowCounts counts;
    Error err;
    Status status = load(folder, path, options, (RowSink){print_row}, &counts, &err);
    if (status)
        fprintf(stderr, "%s\n", err.message);
    json_decref(given);
    return (int)status;
}

/* Has room for as many rows as *context says. */
static Status keep_some(void *context, Row *row, Error *err)
{
    row_free(row);
    return --*(int *)context < 0 ? failure(err, "the disk is full") : OK;
}

static void objects_are_counted_however_many_rows_they_give(void **state)
{
    (void)state;
    put_text("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\nc\nd\n");
    put_text("rows", "{\"text\": [\"a b\", \"a c\", \"a d\"], \"score\": [1, 2, 3]}\n"
                     "{\"text\": [\"a b\", \"a c\"], \"score\": [1, 1]}\n"
                     "{\"text\": [\"a b\", \"a c\", \"a d\"], \"score\": [1, 1, 3]}\n");
    Path path = path_join(scratch.text, "rows");
    DataOptions options = {.kind = ROWS_PAIRS, .max_length = 8, .eos = 3};
    RowCounts counts = {0};
    Error err;
    int room = 5;
    RowSink sink = {keep_some, &room};
    capture_log();
    assert_ok(load(scratch.text, path.text, options, sink, &counts, &err));
    assert_true(room == 0 && counts.read == 3 && counts.dropped == 1);
    assert_logged("dropped 1 of 3 rows whose scores tie: line 2");
    assert_logged("left out some pairs of 1 of 3 rows");

    room = 1;
    assert_int_equal(load(scratch.text, path.text, options, sink, &counts, &err), FAILED);
    room = options.max_rows = 2;
    assert_ok(load(scratch.text, path.text, options, sink, &counts, &err));
    assert_true(room == 0 && counts.read == 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(objects_are_counted_however_many_rows_they_give,
                                        create_scratch, remove_scratch),
    };
    return argc == 4 ? print_rows(argv[1], argv[2], argv[3])
                     : cmocka_run_group_tests(tests, NULL, NULL);
}
