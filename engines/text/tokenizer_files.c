#include "engines/text/tokenizer_files.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "engines/text/added_tokens.h"
#include "engines/text/tokenizer.h"

enum { MAX_VOCAB_BYTES = 64 << 20 };

static Status read_if_present(const char *folder, const char *name, json_t **out, Error *err)
{
    Path path = path_join(folder, name);
    if (is_file(path.text))
        return json_read_object(path.text, out, err);
    *out = json_object();
    return OK;
}

/* transformers reads these two files only if the settings lack added_tokens_decoder. */
static Status merge_older_files(json_t *settings, const char *folder, Error *err)
{
    json_t *special, *added;
    bool superseded = option_get(settings, "added_tokens_decoder");
    TRY(read_if_present(folder, "special_tokens_map.json", &special, err));
    (superseded ? json_object_update_missing : json_object_update)(settings, special);
    json_decref(special);
    if (superseded)
        return OK;
    TRY(read_if_present(folder, "added_tokens.json", &added, err));
    json_t *by_id = json_object(), *id;
    const char *content;
    json_object_foreach(added, content, id)
    {
        char *key = string_format("%d", option_count(added, content, -1));
        json_object_set_new(by_id, key, json_string(content));
        free(key);
    }
    json_object_set_new(settings, "added_tokens_decoder", by_id);
    json_decref(added);
    return OK;
}

/* Appends each line to the list, without white space at its end. */
static Status read_lines(const char *path, json_t *lines, Error *err)
{
    Text content;
    TRY(file_read(path, MAX_VOCAB_BYTES, &content, err));
    Slice text = slice_of(&content);
    Status status = OK;
    size_t start = starts_with(content.data, "\xEF\xBB\xBF") ? 3 : 0;
    for (int number = 1; !status && start < text.length; number++) {
        const char *newline = memchr(text.bytes + start, '\n', text.length - start);
        Slice line =
            slice_part(text, start, newline ? (size_t)(newline - text.bytes) : text.length);
        start += line.length + 1;
        if (number > MAX_TOKEN_IDS)
            status = bad_input(err, "%s has more than the limit of %d lines", path, MAX_TOKEN_IDS);
        else if (utf8_valid_length(line) < line.length || memchr(line.bytes, '\0', line.length))
            status = bad_input(err, "%s:%d: not UTF-8 text", path, number);
        else
            json_array_append_new(lines,
                                  json_stringn(line.bytes, skip_spaces_back(line, line.length)));
    }
    text_free(&content);
    return status;
}

static Status read_vocab_lines(const char *path, json_t *vocab, Error *err)
{
    json_t *lines = json_array();
    Status status = read_lines(path, lines, err);
    for (size_t id = 0; id < json_array_size(lines); id++)
        json_object_set_new(vocab, json_string_value(json_array_get(lines, id)),
                            json_integer((json_int_t)id));
    json_decref(lines);
    return status;
}

/* Other families also keep a vocab.txt, and read it in other ways. */
static Status check_bert_settings(const json_t *settings, Error *err)
{
    static const char *const classes[] = {"BertTokenizer", "DistilBertTokenizer",
                                          "ElectraTokenizer", "MobileBertTokenizer"};
    const char *name = json_member_string(settings, "tokenizer_class");
    bool is_bert = !name;
    for (size_t i = 0; name && i < LENGTH(classes); i++)
        is_bert |= starts_with(name, classes[i]);
    if (!is_bert)
        return bad_input(err, "tokenizer_class '%s' is not supported without a tokenizer.json",
                         name);
    if (!option_flag(settings, "do_basic_tokenize", true))
        return bad_input(err, "do_basic_tokenize: false is not supported");
    if (json_array_size(option_get(settings, "never_split")))
        return bad_input(err, "never_split is not supported");
    return OK;
}

/* Sets the processor's `member` to the [text, id] pair of the token in that role. */
static Status set_marker(const TokenizerFiles *files, const char *member, const char *role,
                         Error *err)
{
    const char *content = token_content(option_get(files->settings, role)).bytes;
    json_t *id = option_get(option_get(option_get(files->description, "model"), "vocab"), content);
    if (!id)
        return bad_input(err, "%s lacks the %s '%s'", files->path.text, role, content);
    json_object_set_new(option_get(files->description, "post_processor"), member,
                        json_pack("[s,O]", content, id));
    return OK;
}

static Status describe_bert(TokenizerFiles *files, Error *err)
{
    json_t *settings = files->settings, *vocab = json_object();
    json_object_update_missing_new(
        settings, json_pack("{ss,ss,ss,ss,ss}", "unk_token", "[UNK]", "sep_token", "[SEP]",
                            "pad_token", "[PAD]", "cls_token", "[CLS]", "mask_token", "[MASK]"));
    json_t *model = json_pack("{ss,so,ss,ss,si}", "type", "WordPiece", "vocab", vocab, "unk_token",
                              token_content(option_get(settings, "unk_token")).bytes,
                              "continuing_subword_prefix", "##", "max_input_chars_per_word", 100);
    json_t *normalizer = json_pack("{ss,sO?,sO?,sO?}", "type", "BertNormalizer", "lowercase",
                                   option_get(settings, "do_lower_case"), "strip_accents",
                                   option_get(settings, "strip_accents"), "handle_chinese_chars",
                                   option_get(settings, "tokenize_chinese_chars"));
    files->description =
        json_pack("{so,so,s{ss},s{ss},s{ss}}", "model", model, "normalizer", normalizer,
                  "pre_tokenizer", "type", "BertPreTokenizer", "post_processor", "type",
                  "BertProcessing", "decoder", "type", "WordPiece");
    TRY(read_vocab_lines(files->path.text, vocab, err));
    TRY(set_marker(files, "cls", "cls_token", err));
    return set_marker(files, "sep", "sep_token", err);
}

/* RoBERTa, Qwen and others also keep these two files, and read them in other ways. */
static Status check_gpt2_settings(const json_t *settings, const char *folder, Error *err)
{
    json_t *config;
    TRY(read_if_present(folder, "config.json", &config, err));
    const char *name = json_member_string(settings, "tokenizer_class"),
               *type = json_member_string(config, "model_type");
    Status status = OK;
    if (name ? !starts_with(name, "GPT2Tokenizer") : type && !string_is(type, "gpt2"))
        status =
            bad_input(err, "%s: the tokenizer of '%s' is not supported without a tokenizer.json",
                      folder, name ? name : type);
    else if (option_flag(settings, "add_bos_token", false))
        status =
            bad_input(err, "%s: add_bos_token is not supported without a tokenizer.json", folder);
    json_decref(config);
    return status;
}

static Status describe_gpt2(TokenizerFiles *files, const char *folder, Error *err)
{
    static const char end[] = "<|endoftext|>";
    TRY(check_gpt2_settings(files->settings, folder, err));
    json_t *vocab, *merges;
    TRY(json_read_object(path_join(folder, "vocab.json").text, &vocab, err));
    merges = json_array();
    files->description = json_pack(
        "{s{ss,so,so},s{ss,sb},s{ss}}", "model", "type", "BPE", "vocab", vocab, "merges", merges,
        "pre_tokenizer", "type", "ByteLevel", "add_prefix_space",
        option_flag(files->settings, "add_prefix_space", false), "decoder", "type", "ByteLevel");
    if (option_get(vocab, end))
        json_object_update_missing_new(files->settings,
                                       json_pack("{ss,ss}", "bos_token", end, "eos_token", end));
    TRY(read_lines(files->path.text, merges, err));
    for (size_t n;
         (n = json_array_size(merges)) && !json_string_length(json_array_get(merges, n - 1));)
        json_array_remove(merges, n - 1);
    const char *first = json_string_value(json_array_get(merges, 0));
    if (!first || (json_array_size(merges) == 1 && starts_with(first, "#version")))
        return bad_input(err, "%s has no merges; it needs a line for each", files->path.text);
    return OK;
}

Status tokenizer_files_read(TokenizerFiles *files, const char *folder, Error *err)
{
    Path config = path_join(folder, "tokenizer_config.json");
    TRY(read_if_present(folder, "tokenizer_config.json", &files->settings, err));
    TRY(merge_older_files(files->settings, folder, err));
    if (option_flag(files->settings, "split_special_tokens", false))
        return bad_input(err, "%s: split_special_tokens: true is not supported", config.text);
    files->path = path_join(folder, "tokenizer.json");
    if (is_file(files->path.text))
        return json_read_object(files->path.text, &files->description, err);
    files->path = path_join(folder, "merges.txt");
    if (is_file(files->path.text) && is_file(path_join(folder, "vocab.json").text) &&
        !is_file(path_join(folder, "vocab.txt").text))
        return describe_gpt2(files, folder, err);
    files->path = path_join(folder, "vocab.txt");
    if (!is_file(files->path.text))
        return bad_input(err,
                         "%s has no tokenizer.json (or BERT's vocab.txt, or GPT-2's vocab.json and "
                         "merges.txt); save_pretrained of a "
                         "transformers tokenizer writes one",
                         folder);
    if (check_bert_settings(files->settings, err))
        return error_wrap(BAD_INPUT, err, "%s", config.text);
    return describe_bert(files, err);
}

int32_t tokenizer_files_model_token(const char *folder, const char *key)
{
    json_t *config;
    Error ignored; /* Whoever loads the model reports it. */
    if (read_if_present(folder, "config.json", &config, &ignored))
        return -1;
    const json_t *id = option_get(config, key);
    id = json_is_array(id) ? json_array_get(id, 0) : id;
    double number = json_is_number(id) ? json_number_value(id) : -1;
    json_decref(config);
    return number >= 0 && number < INT32_MAX ? (int32_t)number : -1;
}

bool tokenizer_files_encoder_decoder(const char *folder)
{
    json_t *config;
    Error ignored; /* Whoever loads the model reports it. */
    if (read_if_present(folder, "config.json", &config, &ignored))
        return false;
    bool is = option_flag(config, "is_encoder_decoder",
                          string_is(json_member_string(config, "model_type"), "t5"));
    json_decref(config);
    return is;
}

void tokenizer_files_free(TokenizerFiles *files)
{
    json_decref(files->description);
    json_decref(files->settings);
}
