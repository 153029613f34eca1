#include "engines/text/word_model.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "engines/text/options.h"
#include "engines/text/unigram.h"

/* Files whose unknown token is missing from the vocabulary work until a text needs it. */
static Status push_unknown(const WordModel *model, Tokens *out, Error *err)
{
    int32_t id = vocabulary_id(&model->vocabulary, slice_from(model->unknown));
    if (id < 0)
        return bad_input(
            err, "the text needs the unknown token '%s', which the tokenizer's vocabulary lacks",
            model->unknown);
    tokens_push(out, id);
    return OK;
}

static bool push_if_known(const WordModel *model, Slice text, Tokens *out)
{
    int32_t id = vocabulary_id(&model->vocabulary, text);
    if (id >= 0)
        tokens_push(out, id);
    return id >= 0;
}

/* Part of a word as the vocabulary spells it. The result may lie in `scratch`. */
static Slice spell(const WordModel *model, Slice word, size_t start, size_t end, Text *scratch)
{
    Slice part = slice_part(word, start, end);
    if (!model->prefix.length && !model->suffix.length)
        return part;
    text_truncate(scratch, 0);
    if (start > 0)
        slice_append(scratch, slice_of(&model->prefix));
    slice_append(scratch, part);
    if (end == word.length)
        slice_append(scratch, slice_of(&model->suffix));
    return slice_of(scratch);
}

static Status encode_word_level(const WordModel *model, Slice word, Tokens *out, Error *err)
{
    return push_if_known(model, word, out) ? OK : push_unknown(model, out, err);
}

/* Returns the end of the longest token at `start`, or `start` if there is none. */
static size_t push_longest(const WordModel *model, Slice word, size_t start, Text *scratch,
                           Tokens *out)
{
    size_t end = start;
    while (end < word.length && end - start < model->vocabulary.longest)
        utf8_next(word, &end);
    Slice spelled = spell(model, word, start, end, scratch);
    size_t prefix = spelled.length - (end - start);
    while (end > start && !push_if_known(model, slice_part(spelled, 0, prefix + end - start), out))
        utf8_previous(word, &end);
    return end;
}

static bool push_word_pieces(const WordModel *model, Slice word, Tokens *out)
{
    Text scratch = {0};
    size_t start = 0;
    for (size_t end; (end = push_longest(model, word, start, &scratch, out)) > start;)
        start = end;
    text_free(&scratch);
    return start == word.length;
}

static Status encode_word_piece(const WordModel *model, Slice word, Tokens *out, Error *err)
{
    int n_chars = 0, n_before = out->n;
    for (size_t at = 0; at < word.length; n_chars++)
        utf8_next(word, &at);
    if (n_chars <= model->max_word_chars && push_word_pieces(model, word, out))
        return OK;
    out->n = n_before;
    return push_unknown(model, out, err);
}

bool word_model_push_bytes(const WordModel *model, Slice symbol, Tokens *out)
{
    int n_before = out->n;
    for (size_t i = 0; i < symbol.length; i++) {
        char name[sizeof "<0x00>"];
        snprintf(name, sizeof name, "<0x%02X>", (unsigned char)symbol.bytes[i]);
        if (!push_if_known(model, slice_from(name), out)) {
            out->n = n_before;
            return false;
        }
    }
    return true;
}

/* One id for each character. As in `tokenizers`, an unknown token waits for the next character of
 * the vocabulary, so fallback bytes can overtake it. */
static Status push_symbols(const WordModel *model, Slice word, Text *scratch, Tokens *out,
                           Error *err)
{
    bool unknown_waits = false;
    for (size_t start = 0, end = 0; start < word.length; start = end) {
        utf8_next(word, &end);
        Slice symbol = spell(model, word, start, end, scratch);
        int32_t id = vocabulary_id(&model->vocabulary, symbol);
        if (id < 0 && model->byte_fallback && word_model_push_bytes(model, symbol, out))
            continue;
        if (unknown_waits && (id >= 0 || !model->fuse_unknown))
            TRY(push_unknown(model, out, err));
        if (id >= 0)
            tokens_push(out, id);
        unknown_waits = id < 0 && model->unknown;
    }
    return unknown_waits ? push_unknown(model, out, err) : OK;
}

static Status encode_bpe(const WordModel *model, Slice word, Tokens *out, Error *err)
{
    if (model->ignore_merges && push_if_known(model, word, out))
        return OK;
    int start = out->n;
    Text scratch = {0};
    Status status = push_symbols(model, word, &scratch, out, err);
    text_free(&scratch);
    merges_apply(&model->merges, out, start);
    return status;
}

typedef struct {
    const char *type;
    Status (*encode)(const WordModel *model, Slice word, Tokens *out, Error *err);
    Option options[10];
} ModelKind;

static const ModelKind kinds[] = {
    {"BPE",
     encode_bpe,
     {{"vocab", OPTION_OBJECT, REQUIRED},
      {"merges", OPTION_LIST, REQUIRED},
      {"unk_token", OPTION_STRING},
      {"continuing_subword_prefix", OPTION_STRING},
      {"end_of_word_suffix", OPTION_STRING},
      {"dropout", OPTION_NUMBER},
      {"fuse_unk", OPTION_FLAG},
      {"byte_fallback", OPTION_FLAG},
      {"ignore_merges", OPTION_FLAG}}},
    {"WordPiece",
     encode_word_piece,
     {{"vocab", OPTION_OBJECT, REQUIRED},
      {"unk_token", OPTION_STRING, REQUIRED},
      {"continuing_subword_prefix", OPTION_STRING, REQUIRED},
      {"max_input_chars_per_word", OPTION_COUNT, REQUIRED}}},
    {"WordLevel",
     encode_word_level,
     {{"vocab", OPTION_OBJECT, REQUIRED}, {"unk_token", OPTION_STRING, REQUIRED}}},
    {"Unigram",
     unigram_encode,
     {{"vocab", OPTION_LIST, REQUIRED}, {"unk_id", OPTION_COUNT}, {"byte_fallback", OPTION_FLAG}}},
};

/* Old files leave out the type. */
static const char *model_type(const json_t *options)
{
    const char *type = json_member_string(options, "type");
    if (type)
        return type;
    if (option_get(options, "merges"))
        return "BPE";
    if (json_is_array(option_get(options, "vocab")))
        return "Unigram";
    return option_get(options, "max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

static Status load_kind(WordModel *model, const ModelKind *kind, const json_t *options, Error *err)
{
    TRY(options_check(options, kind->options, err));
    if (json_number_value(option_get(options, "dropout")) != 0)
        return bad_input(err, "'dropout' is not supported: it makes ids random, so set it to null");
    model->encode = kind->encode;
    model->unknown = string_copy(json_member_string(options, "unk_token"));
    slice_append(&model->prefix, option_string(options, "continuing_subword_prefix", ""));
    slice_append(&model->suffix, option_string(options, "end_of_word_suffix", ""));
    model->max_word_chars = option_count(options, "max_input_chars_per_word", 0);
    model->fuse_unknown = option_flag(options, "fuse_unk", false);
    model->byte_fallback = option_flag(options, "byte_fallback", false);
    model->ignore_merges = option_flag(options, "ignore_merges", false);
    if (kind->encode == unigram_encode)
        return unigram_load(model, options, err);
    const char *text;
    json_t *id;
    json_object_foreach(option_get(options, "vocab"), text, id)
    {
        int32_t number = is_count(id) ? (int32_t)json_number_value(id) : -1;
        TRY(vocabulary_add(&model->vocabulary, slice_from(text), number, err));
    }
    return merges_load(&model->merges, option_get(options, "merges"), &model->vocabulary,
                       model->prefix.length, err);
}

Status word_model_load(WordModel *model, const json_t *options, Error *err)
{
    const char *type = model_type(options);
    for (size_t i = 0; i < LENGTH(kinds); i++)
        if (string_is(kinds[i].type, type))
            return load_kind(model, &kinds[i], options, err)
                       ? error_wrap(BAD_INPUT, err, "model %s", type)
                       : OK;
    return bad_input(err, "model '%s' is not supported", type);
}

void word_model_free(WordModel *model)
{
    vocabulary_free(&model->vocabulary);
    merges_free(&model->merges);
    free(model->unigram.scores);
    free(model->unigram.beginnings);
    free(model->unknown);
    text_free(&model->prefix);
    text_free(&model->suffix);
}
