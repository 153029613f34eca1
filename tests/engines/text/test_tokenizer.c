/* Given a folder, this program instead answers the Python tests' requests on standard input. */
#include <stdlib.h>

#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "engines/text/tokenizer.h"
#include "tests/unit.h"

enum { UNK, BOS, EOS, SPACE, H, I, HI, SPACE_HI, BYTE_C3, BYTE_A9, THINK, N_IDS };

/* Llama 2's pipeline, but for an EOS after the text. */
static const char description[] =
    "{'added_tokens': [{'content': '<s>', 'special': true}, {'content': '</s>', 'special': true},"
    "                  {'content': '<think>', 'normalized': false}],"
    " 'pre_tokenizer': {'type': 'Metaspace', 'replacement': '_', 'split': false},"
    " 'model': {'unk_token': '<unk>', 'byte_fallback': true, 'merges': ['h i', '_ hi'], 'vocab':"
    "   {'<unk>': 0, '<s>': 1, '</s>': 2, '_': 3, 'h': 4, 'i': 5, 'hi': 6, '_hi': 7,"
    "    '<0xC3>': 8, '<0xA9>': 9}},"
    " 'post_processor': {'type': 'BertProcessing', 'cls': ['<s>', 1], 'sep': ['</s>', 2]},"
    " 'decoder': {'type': 'Sequence', 'decoders': ["
    "   {'type': 'Replace', 'pattern': {'String': '_'}, 'content': ' '}, {'type': 'ByteFallback'},"
    "   {'type': 'Fuse'}, {'type': 'Strip', 'content': ' ', 'start': 1}]}}";

static Error err;
static Path folder;
static Tokenizer *tokenizer;
static Tokens out;

#define TEXT(literal) (&(Text){(char *)(literal), sizeof(literal) - 1})
#define IDS(...) (const int32_t[]){__VA_ARGS__}, (int)LENGTH(((int32_t[]){__VA_ARGS__}))

/* Single quotes stand for double ones. */
static void write_file(const char *name, const char *content)
{
    char *json = string_copy(content);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    assert_ok(file_write(path_join(folder.text, name).text, json, strlen(json), &err));
    free(json);
}

static void load(const char *path)
{
    tokenizer_destroy(tokenizer);
    assert_ok(tokenizer_load(&tokenizer, path, &err));
}

static void reload_with(const char *name, const char *content)
{
    write_file(name, content);
    load(folder.text);
}

static int set_up(void **state)
{
    (void)state;
    folder = path_join(P_tmpdir, "troupe-tokenizer-XXXXXX");
    assert_non_null(mkdtemp(folder.text));
    reload_with("tokenizer.json", description);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    tokenizer_destroy(tokenizer);
    tokenizer = NULL;
    tokens_free(&out);
    folder_remove(folder.text);
    return 0;
}

/* Empties `out` for the next call. */
static void assert_out(const int32_t *ids, int n)
{
    assert_int_equal(out.n, n);
    assert_memory_equal(out.ids, ids, (size_t)n * sizeof *ids);
    out.n = 0;
}

static void assert_prompt(const Text *text, const int32_t *ids, int n)
{
    assert_ok(tokenizer_encode_prompt(tokenizer, text, &out, &err));
    assert_out(ids, n);
}

static void assert_reply(const Text *text, const int32_t *ids, int n)
{
    assert_ok(tokenizer_encode_reply(tokenizer, text, EOS, &out, &err));
    assert_out(ids, n);
}

static void assert_truncated(int max_tokens, bool expect_cut, const int32_t *ids, int n)
{
    bool was_cut = !expect_cut;
    assert_ok(
        tokenizer_encode_truncated(tokenizer, TEXT("hi i"), max_tokens, &out, &was_cut, &err));
    assert_int_equal(was_cut, expect_cut);
    assert_out(ids, n);
}

static void assert_decoded(const char *expected, const int32_t *ids, int n)
{
    Text text = {0};
    tokenizer_decode_reply(tokenizer, ids, n, &text);
    assert_string_equal(text.data, expected);
    text_free(&text);
}

static void special_tokens_are_optional(void **state)
{
    (void)state;
    assert_ok(tokenizer_encode(tokenizer, TEXT("hi"), true, &out, &err));
    assert_ok(tokenizer_encode(tokenizer, TEXT("é\0"), false, &out, &err));
    assert_out(IDS(BOS, SPACE_HI, EOS, SPACE, BYTE_C3, BYTE_A9, UNK));
}

static void a_prompt_has_one_bos_and_no_eos(void **state)
{
    (void)state;
    assert_prompt(&(Text){0}, IDS(BOS));
    assert_prompt(TEXT("hi"), IDS(BOS, SPACE_HI));
    assert_prompt(TEXT("<s>hi"), IDS(BOS, SPACE_HI));
    assert_prompt(TEXT("<s><s>hi</s><s>"), IDS(BOS, SPACE_HI, EOS, BOS));
}

static void a_reply_gains_no_space_and_one_eos(void **state)
{
    (void)state;
    assert_reply(TEXT("hi"), IDS(HI, EOS));
    assert_reply(TEXT(" hi"), IDS(SPACE_HI, EOS));
    assert_reply(TEXT("hi</s></s>"), IDS(HI, EOS));
    assert_reply(TEXT("h</s>hi"), IDS(H, EOS, SPACE_HI, EOS));
    tokens_push(&out, EOS);
    assert_reply(&(Text){0}, IDS(EOS, EOS));
}

static void truncation_keeps_the_special_tokens(void **state)
{
    (void)state;
    assert_truncated(5, false, IDS(BOS, SPACE_HI, SPACE, I, EOS));
    assert_truncated(2, true, IDS(BOS, EOS));
    tokens_push(&out, H);
    assert_truncated(4, true, IDS(H, BOS, SPACE_HI, SPACE, EOS));
    bool was_cut;
    assert_refused(tokenizer_encode_truncated(tokenizer, TEXT("hi"), 1, &out, &was_cut, &err),
                   "no room");
}

static void decoding_continues_the_prompt(void **state)
{
    (void)state;
    assert_decoded("", NULL, 0);
    assert_decoded(" hi<think>hi", IDS(SPACE_HI, THINK, HI, EOS));
    assert_decoded("hi", IDS(BOS, -1, H, N_IDS, INT32_MAX, I));
    assert_decoded("éh\xEF\xBF\xBD", IDS(BYTE_C3, BYTE_A9, H, BYTE_C3));
}

static void invalid_and_oversized_texts_are_refused(void **state)
{
    (void)state;
    assert_refused(tokenizer_encode_prompt(tokenizer, TEXT("hi\xC3"), &out, &err),
                   "UTF-8 at byte 2");
    Text huge = {NEW(char, 17 << 20), 17 << 20};
    assert_refused(tokenizer_encode(tokenizer, &huge, false, &out, &err), "limit");
    text_free(&huge);
}

static void stages_that_multiply_a_text_are_stopped(void **state)
{
    (void)state;
#define TENFOLD "{'type': 'Replace', 'pattern': {'String': 'a'}, 'content': 'aaaaaaaaaa'}"
    reload_with("tokenizer.json",
                "{'model': {'vocab': {'?': 0}, 'unk_token': '?'}, 'normalizer':"
                " {'type': 'Sequence', 'normalizers': [" TENFOLD "," TENFOLD "," TENFOLD "]}}");
    assert_ok(tokenizer_encode(tokenizer, TEXT("aaaa"), false, &out, &err));
    assert_refused(tokenizer_encode(tokenizer, TEXT("aaaaa"), false, &out, &err), "times as long");
}

/* Trying the whole rest of the word at each place would take days. */
static void word_pieces_are_sought_no_further_than_the_longest(void **state)
{
    (void)state;
    enum { REPEATS = 100000 };
    reload_with("tokenizer.json",
                "{'model': {'unk_token': '?', 'continuing_subword_prefix': '#', 'vocab':"
                " {'?': 0, 'a': 1, 'aéé': 2, '#a': 3, '#é': 4, '#aé': 5},"
                " 'max_input_chars_per_word': 2000000000}}");
    Text word = {0};
    for (int i = 0; i < REPEATS; i++)
        text_appendf(&word, "aéé");
    assert_ok(tokenizer_encode(tokenizer, &word, false, &out, &err));
    assert_int_equal(out.n, 2 * REPEATS - 1);
    for (int i = 0; i < out.n; i++)
        assert_int_equal(out.ids[i], i ? 4 + i % 2 : 2);
    out.n = 0;
    text_appendf(&word, "b");
    assert_ok(tokenizer_encode(tokenizer, &word, false, &out, &err));
    assert_out(IDS(0));
    text_free(&word);
}

static void eos_is_read_from_every_layout(void **state)
{
    (void)state;
    assert_int_equal(tokenizer_eos(tokenizer), -1);
    reload_with("tokenizer_config.json", "{'eos_token': '</s>'}");
    assert_int_equal(tokenizer_eos(tokenizer), EOS);
    reload_with("tokenizer_config.json", "{'eos_token': {'__type': 'AddedToken', 'content': 'h'}}");
    assert_int_equal(tokenizer_eos(tokenizer), H);
    reload_with("special_tokens_map.json", "{'eos_token': {'content': '<think>'}}");
    assert_int_equal(tokenizer_eos(tokenizer), THINK);
    reload_with("tokenizer_config.json", "{'eos_token': '</s>', 'added_tokens_decoder': {}}");
    assert_int_equal(tokenizer_eos(tokenizer), EOS);
}

static void added_tokens_count_and_are_found(void **state)
{
    (void)state;
    assert_int_equal(tokenizer_size(tokenizer), N_IDS);
    assert_int_equal(tokenizer_added_id(tokenizer, "<think>"), THINK);
    assert_int_equal(tokenizer_added_id(tokenizer, "hi"), -1);
}

static void the_fingerprint_follows_the_meaning_of_ids(void **state)
{
    (void)state;
    reload_with("tokenizer.json", "{'model': {'unk_token': 'a', 'vocab': {'a': 0, 'b': 1}}}");
    uint64_t fingerprint = tokenizer_fingerprint(tokenizer);
    reload_with("tokenizer.json", "{'model': {'unk_token': 'a', 'vocab': {'b': 0, 'a': 1}}}");
    assert_int_not_equal(tokenizer_fingerprint(tokenizer), fingerprint);
    reload_with("tokenizer.json", "{'model': {'unk_token': 'a', 'vocab': {'b': 1, 'a': 0}}}");
    assert_int_equal(tokenizer_fingerprint(tokenizer), fingerprint);
    reload_with("tokenizer_config.json", "{'pad_token': '<pad>'}");
    assert_int_not_equal(tokenizer_fingerprint(tokenizer), fingerprint);
}

static void a_copy_keeps_settings_and_chat_templates(void **state)
{
    (void)state;
    assert_false(tokenizer_has_chat_template(tokenizer));
    reload_with("tokenizer_config.json", "{'chat_template': '{{ messages }}'}");
    assert_true(tokenizer_has_chat_template(tokenizer));
    write_file("tokenizer_config.json", "{'eos_token': '</s>'}");
    write_file("chat_template.jinja", "{{ messages }}");
    assert_ok(folder_create(path_join(folder.text, "additional_chat_templates").text, &err));
    write_file("additional_chat_templates/tools.jinja", "{{ tools }}");
    Path copy = path_join(folder.text, "copy");
    assert_ok(tokenizer_copy_files(folder.text, copy.text, &err));
    load(copy.text);
    assert_true(tokenizer_has_chat_template(tokenizer));
    assert_int_equal(tokenizer_eos(tokenizer), EOS);
    assert_true(is_file(path_join(copy.text, "additional_chat_templates/tools.jinja").text));
}

static json_t *out_as_json(void)
{
    json_t *list = json_array();
    for (int i = 0; i < out.n; i++)
        json_array_append_new(list, json_integer(out.ids[i]));
    return list;
}

/* Turns "prompt" and "reply" into ids, and decodes the reply or "ids" into "text". */
static void answer(json_t *row)
{
    const char *prompt = json_member_string(row, "prompt"),
               *reply = json_member_string(row, "reply");
    if (prompt) {
        assert_ok(tokenizer_encode_prompt(tokenizer, &(Text){(char *)prompt, strlen(prompt)}, &out,
                                          &err));
        json_object_set_new(row, "prompt", out_as_json());
        out.n = 0;
    }
    if (reply) {
        int32_t eos = (int32_t)json_integer_value(json_object_get(row, "eos"));
        assert_ok(tokenizer_encode_reply(tokenizer, &(Text){(char *)reply, strlen(reply)}, eos,
                                         &out, &err));
        json_object_set_new(row, "reply", out_as_json());
    }
    const json_t *ids = json_object_get(row, "ids");
    for (size_t i = 0; i < json_array_size(ids); i++)
        tokens_push(&out, (int32_t)json_integer_value(json_array_get(ids, i)));
    Text text = {0};
    tokenizer_decode_reply(tokenizer, out.ids, out.n, &text);
    json_object_set_new(row, "text", json_stringn(text.data, text.length));
    text_free(&text);
    tokens_free(&out);
}

static int answer_requests(const char *path)
{
    load(path);
    for (json_t *row; (row = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL)); json_decref(row)) {
        answer(row);
        json_write_line(stdout, row);
    }
    tokenizer_destroy(tokenizer);
    return 0;
}

#define WITH_TOKENIZER(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        WITH_TOKENIZER(special_tokens_are_optional),
        WITH_TOKENIZER(a_prompt_has_one_bos_and_no_eos),
        WITH_TOKENIZER(a_reply_gains_no_space_and_one_eos),
        WITH_TOKENIZER(truncation_keeps_the_special_tokens),
        WITH_TOKENIZER(decoding_continues_the_prompt),
        WITH_TOKENIZER(invalid_and_oversized_texts_are_refused),
        WITH_TOKENIZER(stages_that_multiply_a_text_are_stopped),
        WITH_TOKENIZER(word_pieces_are_sought_no_further_than_the_longest),
        WITH_TOKENIZER(eos_is_read_from_every_layout),
        WITH_TOKENIZER(added_tokens_count_and_are_found),
        WITH_TOKENIZER(the_fingerprint_follows_the_meaning_of_ids),
        WITH_TOKENIZER(a_copy_keeps_settings_and_chat_templates),
    };
    return argc > 1 ? answer_requests(argv[1]) : cmocka_run_group_tests(tests, NULL, NULL);
}
