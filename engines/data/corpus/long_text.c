#include "engines/data/corpus/long_text.h"

#include <inttypes.h>

#include "engines/data/formats/stream.h"

enum { PIECE_BYTES = 1 << 20, NO_TOKEN = INT32_MAX };

bool is_read_as_one_text(const char *path, const ReadOptions *reading)
{
    FileFormat format = file_format_chosen(reading->format, path);
    return format == FILE_TEXT && reading->sample_by == BY_DOCUMENT;
}

static bool is_blank(int byte)
{
    return byte == ' ' || byte == '\n';
}

static bool is_letter(int byte)
{
    return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z';
}

/* The longer that no good place comes, the less is asked of one. */
static bool may_cut(size_t length, int before, int after)
{
    size_t pieces = length / PIECE_BYTES;
    return (pieces >= 1 && is_letter(before) && after == ' ') ||
           (pieces >= 2 && !is_blank(before) && is_blank(after)) ||
           (pieces >= 4 && (after & 0xC0) != 0x80) || pieces >= 5;
}

static Status read_piece(Stream *stream, const char *path, Text *out, Error *err)
{
    stream_mark(stream);
    int64_t line = stream->line;
    size_t length = 0;
    for (int before = 0, byte; (byte = stream_peek(stream)) != EOF; before = byte) {
        if (may_cut(length++, before, byte))
            break;
        stream_skip(stream);
    }
    if (stream_status(stream, err))
        return error_wrap(BAD_INPUT, err, "%s", path);
    Slice piece = stream_since_mark(stream);
    size_t valid = utf8_valid_length(piece);
    for (size_t i = 0; i < piece.length; line += piece.bytes[i++] == '\n')
        if (i == valid || !piece.bytes[i])
            return bad_input(err, "%s:%" PRId64 ": not UTF-8 text; convert the file, as with iconv",
                             path, line);
    slice_append(out, piece);
    if (slice_trimmed(piece).length)
        stream_end_row(stream);
    stream_mark(stream);
    stream_peek(stream); /* Meets the limit on blank lines before they are tokenized. */
    return stream_status(stream, err) ? error_wrap(BAD_INPUT, err, "%s", path) : OK;
}

static Status encode_piece(const Tokenizer *tokenizer, const Text *text, bool is_first, bool leads,
                           Tokens *ids, Error *err)
{
    if (is_first) /* An encoder-decoder's prompt would end in EOS, and has no leading tokens. */
        return leads && !tokenizer_is_for_encoder_decoder(tokenizer)
                   ? tokenizer_encode_prompt(tokenizer, text, ids, err)
                   : tokenizer_encode(tokenizer, text, false, ids, err);
    TRY(tokenizer_encode_reply(tokenizer, text, NO_TOKEN, ids, err));
    ids->n--;
    return OK;
}

Status long_text_encode(const char *path, const Tokenizer *tokenizer, bool leads, PieceSink sink,
                        Error *err)
{
    Stream stream;
    Status status = stream_open(&stream, path, err);
    if (status)
        error_prefix(err, "%s", path);
    else
        stream_skip_bom(&stream);
    for (bool is_first = true, is_last = false; status == OK && !is_last; is_first = false) {
        Text text = {0};
        Tokens ids = {0};
        status = read_piece(&stream, path, &text, err);
        is_last = stream_peek(&stream) == EOF;
        bool is_nothing = is_first && is_last && !slice_trimmed(slice_of(&text)).length;
        if (status == OK && encode_piece(tokenizer, &text, is_first, leads, &ids, err))
            status = error_wrap(BAD_INPUT, err, "%s", path);
        if (status == OK && !is_nothing)
            status = sink.take(sink.context, &ids, is_last, stream_progress(&stream), err);
        tokens_free(&ids);
        text_free(&text);
    }
    stream_close(&stream);
    return status;
}
