#include "engines/data/loader.h"

#include "actors/rewards/rule.h"
#include "base/memory.h"
#include "base/random.h"
#include "tests/captured_log.h"
#include "tests/engines/data/default_reader.h"

/* A token for each letter. Ids print as these characters: ^ starts a prompt and $ ends a reply. */
static const char SYMBOLS[] = "_?^$*abcdefgh";
enum { EOS = 3 };

static Tokenizer *tokenizer;
static struct {
    Row *rows;
    size_t capacity;
    int n, dropped;
} data;
static Error err;

static Status keep_row(void *context UNUSED, Row *row, Error *unused UNUSED)
{
    RESERVE(data.rows, data.capacity, (size_t)data.n + 1);
    data.rows[data.n++] = *row;
    return OK;
}

static void forget_rows(void)
{
    while (data.n > 0)
        row_free(&data.rows[--data.n]);
}

static int set_up(void **state)
{
    if (create_scratch(state) != 0)
        return -1;
    put_text("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\nc\nd\ne\nf\ng\nh\n");
    return tokenizer_load(&tokenizer, scratch.text, &err);
}

static int tear_down(void **state)
{
    forget_rows();
    tokenizer_destroy(tokenizer);
    return remove_scratch(state);
}

/* Single quotes stand for double ones. */
static Status load(const char *rows, DataOptions options)
{
    char *json = string_copy(rows);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    put_text("rows", json);
    free(json);
    options.eos = EOS;
    options.max_length = options.max_length ? options.max_length : 16;
    forget_rows();
    capture_log();
    Path path = path_join(scratch.text, "rows");
    RowReader *reader;
    RowCounts counts = {0};
    TRY(open_rows(&reader, path.text, &err));
    Status status =
        rows_load(reader, path.text, &options, tokenizer, (RowSink){keep_row}, &counts, &err);
    data.dropped = (int)counts.dropped;
    row_reader_close(reader);
    return status;
}

static void assert_ids(const Tokens *ids, const char *expected)
{
    char shown[64] = {0};
    for (int i = 0; i < ids->n; i++)
        shown[i] = SYMBOLS[ids->ids[i]];
    assert_string_equal(shown, expected);
}

static void assert_pair(const char *prompt, const char *chosen, const char *rejected)
{
    assert_ids(&data.rows[0].prompt_ids, prompt);
    assert_ids(&data.rows[0].chosen, chosen);
    assert_ids(&data.rows[0].rejected, rejected);
}

static void labels_may_have_any_type(void **state)
{
    (void)state;
    assert_ok(
        load("{'prompt':'a b','label':'x'}\n{'prompt':'a','label':7}\n{'prompt':'a','label':0.1}\n"
             "{'prompt':'a','label':0.30000000000000004}\n{'prompt':'a','label':[true,'y']}\n"
             "{'prompt':'a','label':null}\n{'prompt':'a'}",
             (DataOptions){0}));
    const char *labels[] = {"x", "7", "0.1", "0.30000000000000004", "[true, \"y\"]"};
    assert_int_equal(data.n, 7);
    for (size_t i = 0; i < LENGTH(labels); i++)
        assert_string_equal(data.rows[i].label.data, labels[i]);
    assert_null(data.rows[5].label.data);
    assert_null(data.rows[6].label.data);
    assert_ids(&data.rows[0].prompt_ids, "^ab");
    assert_logged(NULL);
}

static void fields_can_be_named(void **state)
{
    (void)state;
    const char *rows = "{'q':'a','ans':'b','no':'c'}\n{'q':'b','ans':'b','no':'d'}\nnot read";
    assert_refused(load(rows, (DataOptions){0}),
                   "rows:1: no field \"prompt\" (the row has \"q\", \"ans\", \"no\")");
    assert_non_null(strstr(err.message, "data.fields.prompt"));
    assert_refused(load(rows, (DataOptions){.fields = {"q", "answer"}}), "data.fields.label");
    assert_ok(load(rows, (DataOptions){.fields = {"q", "ans"}, .max_rows = 2}));
    assert_int_equal(data.n, 2);
    assert_string_equal(data.rows[1].label.data, "b");
    assert_ok(
        load(rows,
             (DataOptions){.kind = ROWS_PAIRS, .fields = {"q", NULL, "ans", "no"}, .max_rows = 1}));
    assert_pair("^a", "b$", "c$");
}

static void invalid_rows_stop_or_are_skipped(void **state)
{
    (void)state;
    static const char *const CASES[][2] = {
        {"{'prompt':null,'label':1}", "rows:2: field \"prompt\" is null"},
        {"{'prompt':'','label':1}", "rows:2: field \"prompt\" is empty"},
        {"{'prompt':[{'role':'user','content':null}],'label':1}", "message 1: \"content\" is null"},
        {"{'messages':[]}", "rows:2: field \"messages\" is empty"},
        {"{'prompt':'a'}", "rows:2: no field \"label\""},
        {"{'prompt':'a','label':null}", "rows:2: field \"label\" is null"},
        {"{'prompt':'a','label':'many'}", "rows:2: the rule `number` finds no number"},
        {"{'prompt':'a", "rows:2: not valid JSON"},
    };
    for (size_t i = 0; i < LENGTH(CASES); i++) {
        DataOptions options = {.needs_label = true, .check_label = rule_check_number_label};
        char *rows =
            string_format("{'prompt':'a','label':1}\n%s\n{'prompt':'b','label':1}", CASES[i][0]);
        assert_refused(load(rows, options), CASES[i][1]);
        options.on_invalid = INVALID_SKIP;
        assert_ok(load(rows, options));
        assert_int_equal(data.n, 2);
        assert_logged("skipped 1 of 3 rows as invalid: line 2;");
        assert_logged(CASES[i][1]);
        free(rows);
    }
    assert_refused(load("[{'prompt':'a'},{'pro", (DataOptions){.on_invalid = INVALID_SKIP}),
                   "cut short");
    assert_refused(load("{}", (DataOptions){.on_invalid = INVALID_SKIP}),
                   "no rows are left; skipped 1");
    assert_refused(load("\n", (DataOptions){0}), "rows: no rows");
}

static void long_prompts_follow_the_rule(void **state)
{
    (void)state;
    const char *rows = "{'prompt':'a b c d e'}\n{'prompt':'a b c'}";
    DataOptions options = {.max_length = 10, .reply_room = 6};
    assert_ok(load(rows, options));
    assert_int_equal(data.n, 1);
    assert_logged("dropped 1 of 2 rows as too long (4 tokens: data.max_length 10 less 6 for the "
                  "reply): line 1;");
    options.overlong = OVERLONG_ERROR;
    assert_refused(load(rows, options), "rows:1: the prompt has 6 tokens");
    options.overlong = OVERLONG_KEEP_START;
    assert_ok(load(rows, options));
    assert_ids(&data.rows[0].prompt_ids, "^abc");
    assert_logged("cut the prompt of 1 of 2 rows");
    options.overlong = OVERLONG_KEEP_END;
    options.max_prompt_length = 3;
    assert_ok(load(rows, options));
    assert_ids(&data.rows[0].prompt_ids, "^de");
    assert_non_null(strstr(data.rows[0].prompt.data, "d e"));
    assert_null(strchr(data.rows[0].prompt.data, 'c'));
    assert_logged("(data.max_prompt_length 3): lines 1, 2");
    options.reply_room = 10;
    assert_refused(load(rows, options), "no room for a prompt");
}

static void pairs_cut_the_prompt_first(void **state)
{
    (void)state;
    DataOptions options = {.kind = ROWS_PAIRS, .max_length = 8, .overlong = OVERLONG_KEEP_END};
    assert_ok(load("{'prompt':'a b c d e f g','chosen':'a b','rejected':'c'}", options));
    assert_pair("^defg", "ab$", "c$");
    assert_ok(load("{'prompt':'a b c d e f g','chosen':'h b c d e f','rejected':'c'}", options));
    assert_pair("^efg", "hbcd", "c$");
    assert_logged("cut a reply of 1 of 1 rows");
    assert_ok(load("{'prompt':'a','chosen':'','rejected':'b b c d e f g h'}", options));
    assert_pair("^a", "$", "bbcdef");
}

static void useless_pairs_are_named_by_line(void **state)
{
    (void)state;
    const char *twenty = "a b c d e f g h a b c d e f g h a b c d";
    Text rows = {0};
    for (int line = 1; line < 900; line++)
        text_appendf(&rows, "{'prompt':'a','chosen':'b','rejected':'%c'}\n", line <= 6 ? 'b' : 'c');
    text_appendf(&rows, "{'prompt':'%s','chosen':'b','rejected':'c'}\n", twenty);
    text_appendf(&rows, "{'prompt':'h','chosen':'%s a','rejected':'%s b'}\n", twenty, twenty);
    text_appendf(&rows, "{'prompt':'a b','chosen':'a b c','rejected':'a b d'}\n");
    assert_ok(load(rows.data, (DataOptions){.kind = ROWS_PAIRS}));
    assert_int_equal(data.n, 894);
    assert_logged("dropped 6 of 902 rows whose replies are identical: lines 1, 2, 3, 4, 5, ...");
    assert_logged("as too long (data.max_length 16 for prompt plus reply): lines 900, 901");
    assert_logged("both repeat the prompt, which is then read twice: line 902");
    assert_ok(load(rows.data, (DataOptions){.kind = ROWS_PAIRS, .overlong = OVERLONG_KEEP_START}));
    assert_int_equal(data.n, 895);
    assert_logged("cut the prompt of 1 of 902 rows to the limit (data.max_length 16 for prompt "
                  "plus reply): line 900");
    assert_logged(
        "differ only past the limit (data.max_length 16 for prompt plus reply): line 901");
    text_free(&rows);
}

static void cut_pairs_fit_and_differ(void **state)
{
    (void)state;
    const char *words = "a b c d e f g h a b c d e f g h";
    for (uint64_t seed = 0; seed < 60; seed++) {
        int draw[5];
        for (uint64_t i = 0; i < LENGTH(draw); i++)
            draw[i] = (int)(random_bits(seed, i) % 16);
        DataOptions options = {.kind = ROWS_PAIRS,
                               .max_length = 2 + draw[3],
                               .max_prompt_length = draw[4],
                               .overlong = seed % 2 ? OVERLONG_KEEP_START : OVERLONG_KEEP_END};
        char *rows = string_format("{'prompt':'a %.*s','chosen':'g %.*s','rejected':'h %.*s'}",
                                   2 * draw[0], words, 2 * draw[1], words, 2 * draw[2], words);
        assert_ok(load(rows, options));
        const Row *row = data.rows;
        int longest = MAX(row->chosen.n, row->rejected.n), n_prompt = row->prompt_ids.n;
        int allowed = MIN(2 + draw[0], draw[4] ? draw[4] : INT32_MAX);
        assert_in_range(n_prompt, MIN(allowed, options.max_length / 2), allowed);
        assert_int_equal(n_prompt + longest,
                         MIN(options.max_length, allowed + 2 + MAX(draw[1], draw[2])));
        assert_int_not_equal(row->chosen.ids[0], row->rejected.ids[0]);
        free(rows);
    }
}

#define DATA_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        DATA_TEST(labels_may_have_any_type),         DATA_TEST(fields_can_be_named),
        DATA_TEST(invalid_rows_stop_or_are_skipped), DATA_TEST(long_prompts_follow_the_rule),
        DATA_TEST(pairs_cut_the_prompt_first),       DATA_TEST(useless_pairs_are_named_by_line),
        DATA_TEST(cut_pairs_fit_and_differ),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
