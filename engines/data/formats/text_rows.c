/* Plain text: a row for each line, each paragraph or the whole file. */
#include "engines/data/formats/format.h"

/* Reads a line. False if it is blank, or the file has ended. */
static bool take_line(Stream *stream)
{
    size_t start = stream_since_mark(stream).length;
    stream_skip_line(stream);
    Slice text = stream_since_mark(stream);
    return without_blanks(slice_part(text, start, text.length)).length > 0;
}

static Status next_text(RowReader *reader, Error *err)
{
    Stream *stream = &reader->stream;
    TextUnit unit = reader->options.sample_by;
    for (bool found = false; !found; found = take_line(stream)) {
        if (unit != BY_DOCUMENT || stream->line == 1) {
            stream_skip_bom(stream);
            stream_mark(stream);
            row_starts_at(reader, stream->line);
        }
        if (stream_peek(stream) == EOF)
            return OK;
    }
    size_t length = stream_since_mark(stream).length;
    while (unit == BY_PARAGRAPH ? take_line(stream)
                                : unit == BY_DOCUMENT && stream_peek(stream) != EOF) {
        if (unit == BY_DOCUMENT)
            stream_skip_line(stream);
        length = stream_since_mark(stream).length;
    }
    Slice text = slice_part(stream_since_mark(stream), 0, length);
    text.length -= unit != BY_DOCUMENT && slice_ends_with(text, slice_from("\n"));
    reader->row = json_object();
    reader->can_continue = true;
    return row_string(reader, "text", text, err);
}

const RowFormat TEXT_ROWS = {.state_size = 1, .next = next_text};
