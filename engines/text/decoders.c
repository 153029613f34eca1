/* Each piece starts as one token. The first stands for the prompt, so no decoder has to remove
 * the space that was put before a text. */
#include <ctype.h>
#include <stdlib.h>

#include "base/memory.h"
#include "engines/text/pipeline.h"

static void append_replaced(Text *out, Slice text, Slice from, Slice to)
{
    for (size_t at = 0; at < text.length;) {
        bool found = slice_starts_with(slice_part(text, at, text.length), from);
        slice_append(out, found ? to : slice_part(text, at, at + 1));
        at += found ? from.length : 1;
    }
}

static bool is_last(const Step *step)
{
    return step->index + 1 == step->in->n;
}

static Status fuse(const Step *step, Slice piece)
{
    slice_append(&step->out->text, piece);
    return OK;
}

static Status byte_level(const Step *step, Slice piece)
{
    Text *out = &step->out->text;
    size_t start = out->length;
    for (size_t at = 0; at < piece.length;) {
        int byte = char_to_byte(utf8_next(piece, &at));
        if (byte < 0) { /* An added token, in plain text. */
            text_truncate(out, start);
            slice_append(out, piece);
            break;
        }
        text_append(out, &(char){(char)byte}, 1);
    }
    if (is_last(step)) {
        Text valid = {0};
        text_append_lossy(&valid, out->data, out->length);
        text_free(out);
        *out = valid;
    }
    return OK;
}

/* The byte that a token like <0x0A> stands for, or -1. */
static int fallback_byte(Slice token)
{
    bool is_byte = token.length == 6 && slice_starts_with(token, slice_from("<0x")) &&
                   isxdigit((unsigned char)token.bytes[3]) &&
                   isxdigit((unsigned char)token.bytes[4]) && token.bytes[5] == '>';
    return is_byte ? (int)strtol(token.bytes + 3, NULL, 16) : -1;
}

/* If any of the run is invalid, every byte of it becomes U+FFFD. */
static void end_byte_run(Pieces *out)
{
    Slice run = pieces_uncut(out);
    if (utf8_valid_length(run) < run.length) {
        text_truncate(&out->text, out->text.length - run.length);
        for (size_t i = 0; i < run.length; i++)
            pieces_add(out, slice_from("\xEF\xBF\xBD"));
    }
    pieces_cut(out);
}

static Status byte_fallback(const Step *step, Slice piece)
{
    int byte = fallback_byte(piece);
    if (byte >= 0)
        text_append(&step->out->text, &(char){(char)byte}, 1);
    if (byte < 0 || is_last(step))
        end_byte_run(step->out);
    if (byte < 0)
        pieces_add(step->out, piece);
    return OK;
}

static Status strip(const Step *step, Slice piece)
{
    Slice content = option_string(step->options, "content", "");
    for (int n = option_count(step->options, "start", 0); n && slice_starts_with(piece, content);
         n--)
        piece = slice_part(piece, content.length, piece.length);
    for (int n = option_count(step->options, "stop", 0); n && slice_ends_with(piece, content); n--)
        piece.length -= content.length;
    pieces_add(step->out, piece);
    return OK;
}

static Status metaspace(const Step *step, Slice piece)
{
    append_replaced(&step->out->text, piece, option_string(step->options, "replacement", ""),
                    slice_from(" "));
    return OK;
}

static void close_up_punctuation(Text *token)
{
    static const char *const rewrites[][2] = {
        {" .", "."},   {" ?", "?"},     {" !", "!"},    {" ,", ","},
        {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},  {" do not", " don't"},
        {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
    for (size_t i = 0; i < LENGTH(rewrites); i++) {
        Text rewritten = {0};
        append_replaced(&rewritten, slice_of(token), slice_from(rewrites[i][0]),
                        slice_from(rewrites[i][1]));
        text_free(token);
        *token = rewritten;
    }
}

static Status word_piece(const Step *step, Slice piece)
{
    Slice prefix = option_string(step->options, "prefix", "##");
    Text token = {0};
    if (step->index > 0 && slice_starts_with(piece, prefix))
        piece = slice_part(piece, prefix.length, piece.length);
    else if (step->index > 0)
        text_append(&token, " ", 1);
    slice_append(&token, piece);
    if (option_flag(step->options, "cleanup", true))
        close_up_punctuation(&token);
    pieces_add(step->out, slice_of(&token));
    text_free(&token);
    return OK;
}

static const StageKind kinds[] = {
    {"Fuse", fuse, .joins = true},
    {"ByteLevel", byte_level, BYTE_LEVEL_OPTIONS, .joins = true},
    {"ByteFallback", byte_fallback, .joins = true},
    {"Strip",
     strip,
     {{"content", OPTION_CHARACTER, REQUIRED}, {"start", OPTION_COUNT}, {"stop", OPTION_COUNT}}},
    {"Metaspace", metaspace, METASPACE_OPTIONS},
    {"WordPiece", word_piece, {{"prefix", OPTION_STRING}, {"cleanup", OPTION_FLAG}}},
    REPLACE_STAGE,
    {0},
};

const StageFamily decoder_family = {"decoder", "decoders", kinds};
