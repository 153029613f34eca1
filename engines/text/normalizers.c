#include "engines/text/normal_forms.h"
#include "engines/text/precompiled.h"

static Status normal_form(const Step *step, Slice piece)
{
    static const char *const forms[] = {
        [FORM_NFC] = "NFC", [FORM_NFD] = "NFD", [FORM_NFKC] = "NFKC", [FORM_NFKD] = "NFKD", NULL};
    utf8_append_normalized(&step->out->text, piece, option_choice(step->options, "type", forms, 0));
    return OK;
}

static Status lowercase(const Step *step, Slice piece)
{
    for (size_t at = 0; at < piece.length;)
        utf8_append_lowercase(&step->out->text, utf8_next(piece, &at));
    return OK;
}

static Status strip_accents(const Step *step, Slice piece)
{
    for (size_t at = 0; at < piece.length;) {
        int32_t code = utf8_next(piece, &at);
        if (!char_is_mark(code))
            utf8_append(&step->out->text, code);
    }
    return OK;
}

static Status strip(const Step *step, Slice piece)
{
    if (option_flag(step->options, "strip_right", false))
        piece.length = skip_spaces_back(piece, piece.length);
    bool left = option_flag(step->options, "strip_left", false) && step->place != PLACE_REPLY_START;
    pieces_add(step->out, slice_part(piece, left ? skip_spaces(piece, 0) : 0, piece.length));
    return OK;
}

static Status prepend(const Step *step, Slice piece)
{
    if (step->place != PLACE_REPLY_START)
        slice_append(&step->out->text, option_string(step->options, "prepend", ""));
    pieces_add(step->out, piece);
    return OK;
}

static bool is_unprintable(int32_t code)
{
    return code == 0xFFFD ||
           (char_is_control(code) && code != '\t' && code != '\n' && code != '\r');
}

static Text bert_spaced(const json_t *options, Slice piece)
{
    bool clean = option_flag(options, "clean_text", true);
    bool isolate_chinese = option_flag(options, "handle_chinese_chars", true);
    Text out = {0};
    for (size_t at = 0; at < piece.length;) {
        int32_t code = utf8_next(piece, &at);
        if (clean && is_unprintable(code))
            continue;
        size_t padding = isolate_chinese && char_is_chinese(code);
        text_append(&out, " ", padding);
        utf8_append(&out, clean && char_is_space(code) ? ' ' : code);
        text_append(&out, " ", padding);
    }
    return out;
}

static Status bert(const Step *step, Slice piece)
{
    bool lower = option_flag(step->options, "lowercase", true);
    bool unaccent = option_flag(step->options, "strip_accents", lower);
    Text spaced = bert_spaced(step->options, piece), decomposed = {0};
    if (unaccent)
        utf8_append_normalized(&decomposed, slice_of(&spaced), FORM_NFD);
    Slice text = slice_of(unaccent ? &decomposed : &spaced);
    for (size_t at = 0; at < text.length;) {
        int32_t code = utf8_next(text, &at);
        if (unaccent && char_is_nonspacing_mark(code))
            continue;
        (lower ? utf8_append_lowercase : utf8_append)(&step->out->text, code);
    }
    text_free(&spaced);
    text_free(&decomposed);
    return OK;
}

static const StageKind kinds[] = {
    {"NFC", normal_form},
    {"NFD", normal_form},
    {"NFKC", normal_form},
    {"NFKD", normal_form},
    {"Lowercase", lowercase},
    {"StripAccents", strip_accents},
    {"Strip", strip, {{"strip_left", OPTION_FLAG}, {"strip_right", OPTION_FLAG}}},
    {"Prepend", prepend, {{"prepend", OPTION_STRING, REQUIRED}}},
    REPLACE_STAGE,
    {"Precompiled",
     precompiled_apply,
     {{"precompiled_charsmap", OPTION_STRING, REQUIRED}},
     .prepare = precompiled_prepare},
    {"BertNormalizer",
     bert,
     {{"clean_text", OPTION_FLAG},
      {"handle_chinese_chars", OPTION_FLAG},
      {"strip_accents", OPTION_FLAG},
      {"lowercase", OPTION_FLAG}}},
    {0},
};

const StageFamily normalizer_family = {"normalizer", "normalizers", kinds};
