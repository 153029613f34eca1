/* A data file of any format, taken to ids. Each digit of "options" chooses one setting. */
#include <stdlib.h>

#include "base/memory.h"
#include "engines/data/loader.h"
#include "tests/fuzz/bundle.h"
#include "tests/fuzz/targets.h"

static const char tokenizer_json[] =
    "{\"model\": {\"type\": \"BPE\", \"unk_token\": \"?\", \"merges\": [\"a b\"],"
    " \"vocab\": {\"?\": 0, \"a\": 1, \"b\": 2, \"ab\": 3, \"c\": 4, \"\\n\": 5, \"<s>\": 6,"
    " \"</s>\": 7}}, \"post_processor\": {\"type\": \"BertProcessing\", \"cls\": [\"<s>\", 6],"
    " \"sep\": [\"</s>\", 7]}, \"decoder\": {\"type\": \"Fuse\"}}";
static const char *const tokenizer_configs[] = {
    "{\"bos_token\": \"<s>\", \"eos_token\": \"</s>\"}",
    "{\"bos_token\": \"<s>\", \"eos_token\": \"</s>\", \"chat_template\": \"{% for m in messages %}"
    "<s>{{ m.role[0] }}\\n{{ m.content | trim }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>a\\n{% endif %}\"}"};

static const Tokenizer *tokenizer_of_kind(int kind)
{
    static Tokenizer *tokenizers[LENGTH(tokenizer_configs)];
    Error err;
    if (!tokenizers[kind]) {
        scratch_put("tokenizer.json", slice_from(tokenizer_json));
        scratch_put("tokenizer_config.json", slice_from(tokenizer_configs[kind]));
        if (tokenizer_load(&tokenizers[kind], scratch_folder(), &err))
            broken("%s", err.message);
    }
    return tokenizers[kind];
}

static int choose(Slice *digits, int n)
{
    if (!digits->length)
        return 0;
    int choice = (digits->bytes[0] & 0xF) % n;
    *digits = slice_part(*digits, 1, digits->length);
    return choice;
}

static Status check_row(void *context, Row *row, UNUSED Error *err)
{
    const DataOptions *options = context;
    assert(row->prompt_ids.n > 0);
    assert(row->prompt_ids.n + MAX(row->chosen.n, row->rejected.n) <= options->max_length);
    assert(options->kind != ROWS_PAIRS || (row->chosen.n > 0 && row->rejected.n > 0));
    assert(!row->trained.n || row->trained.n == row->chosen.n);
    row_free(row);
    return OK;
}

/* A sanitizer's report in the process that reads Parquet arrives as a failure. */
static bool is_accepted(Status status, const Error *err)
{
    if (status == FAILED)
        broken("neither read nor refused: %s", err->message);
    return status == OK;
}

static void load(RowReader *reader, Slice digits)
{
    Error err;
    LabelSet labels = {0};
    DataOptions options = {.eos = 7, .max_rows = 50};
    options.kind = choose(&digits, 4);
    const Tokenizer *tokenizer = tokenizer_of_kind(choose(&digits, 2));
    options.overlong = choose(&digits, 4);
    options.max_length = 256 >> choose(&digits, 8);
    options.on_invalid = choose(&digits, 2);
    options.format.chat = choose(&digits, 3);
    options.format.system = choose(&digits, 2) ? "c" : NULL;
    options.format.prompt_template = choose(&digits, 2) ? "{a.0} {{ {1}{prompt}" : NULL;
    options.needs_label = choose(&digits, 2);
    if (options.kind == ROWS_LABELLED && label_set_begin(&labels, &(Task){0}, &err) == OK)
        options.labels = &labels;
    RowCounts counts;
    RowSink sink = {check_row, &options};
    Status status = rows_load(reader, "rows", &options, tokenizer, sink, &counts, &err);
    if (is_accepted(status, &err) && options.labels)
        label_set_settle(&labels, &(Task){0}, &err);
    label_set_free(&labels);
}

static void open_and_load(Path path, const ReadOptions *reading, Slice digits)
{
    Error err;
    RowReader *reader;
    if (is_accepted(row_reader_open(&reader, path.text, reading, &err), &err)) {
        load(reader, digits);
        row_reader_close(reader);
    }
}

void fuzz_rows(Slice input)
{
    static const char *const names[] = {"rows.jsonl", "rows.csv",      "rows.tsv",
                                        "rows.txt",   "rows.jsonl.gz", "rows"};
    Slice digits = bundle_find(input, "options"), content = bundle_find(input, "rows");
    /* Parquet has a target of its own, since starting DuckDB takes as long as many other inputs. */
    if (!content.bytes || slice_starts_with(content, slice_from("PAR1")))
        return;
    Path path = scratch_put(names[choose(&digits, LENGTH(names))], content);
    ReadOptions reading = {.header = !choose(&digits, 2)};
    reading.quotes = choose(&digits, 3);
    reading.sample_by = choose(&digits, 3);
    open_and_load(path, &reading, digits);
}

void fuzz_parquet(Slice input)
{
    Slice content = bundle_find(input, "rows");
    if (content.bytes)
        open_and_load(scratch_put("rows.parquet", content), &(ReadOptions){.header = true},
                      bundle_find(input, "options"));
}
