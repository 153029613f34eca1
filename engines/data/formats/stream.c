#include "engines/data/formats/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "engines/data/row_reader.h"

enum { CHUNK_BYTES = 1 << 16 };
/* A spreadsheet may end in a million rows of empty cells. */
enum { MAX_GAP_LINES = 2000000, MAX_GAP_BYTES = 64 << 20 };

_Static_assert(MAX_ROW_BYTES == 16 << 20, "the message names the limit");
static const char TOO_LARGE[] = "the row is larger than the limit of 16 MiB";
static const char TOO_BLANK[] =
    "blank lines go on past the limit of 2000000 lines or 64 MiB; remove them";

Status stream_open(Stream *out, const char *path, Error *err)
{
    *out = (Stream){.buffer = text_from("", 0), .line = 1, .mark_line = 1, .gap_line = 1};
    out->descriptor = string_is(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                           : open(path, O_RDONLY | O_CLOEXEC);
    if (out->descriptor < 0)
        return bad_input(err, "%s", strerror(errno));
    out->file = gzdopen(out->descriptor, "rb");
    if (!out->file)
        out_of_memory(1, CHUNK_BYTES);
    return OK;
}

void stream_close(Stream *stream)
{
    if (stream->file)
        gzclose(stream->file);
    text_free(&stream->buffer);
}

Status stream_status(const Stream *stream, Error *err)
{
    return stream->problem ? bad_input(err, "%s", stream->problem) : OK;
}

double stream_progress(const Stream *stream)
{
    struct stat info;
    bool has_size = fstat(stream->descriptor, &info) == 0 && S_ISREG(info.st_mode) && info.st_size;
    return has_size ? MIN(1, (double)gzoffset(stream->file) / (double)info.st_size) : 0;
}

static const char *read_problem(gzFile file)
{
    int cause = errno, code;
    gzerror(file, &code);
    switch (code) {
    case Z_OK: return NULL;
    case Z_ERRNO: return strerror(cause);
    case Z_BUF_ERROR: return "the gzip data ends early; is the file cut short?";
    default: return "the gzip data is damaged";
    }
}

static void read_chunk(Stream *stream)
{
    Text *buffer = &stream->buffer;
    buffer->length -= stream->mark;
    memmove(buffer->data, buffer->data + stream->mark, buffer->length);
    stream->at -= stream->mark;
    stream->gap_start -= (int64_t)stream->mark;
    stream->mark = 0;
    RESERVE(buffer->data, buffer->capacity, buffer->length + CHUNK_BYTES + 1);
    char *chunk = buffer->data + buffer->length;
    int n = gzread(stream->file, chunk, CHUNK_BYTES);
    stream->is_drained = n < CHUNK_BYTES;
    stream->next_problem = stream->is_drained ? read_problem(stream->file) : NULL;
    for (int i = 0; i < n; i++) {
        char byte = chunk[i];
        if (byte != '\n' || !stream->after_cr)
            buffer->data[buffer->length++] = byte == '\r' ? '\n' : byte;
        stream->after_cr = byte == '\r';
    }
}

/* Whether `n` more bytes are there. */
static bool has(Stream *stream, size_t n)
{
    while (stream->buffer.length - stream->at < n && !stream->is_drained)
        read_chunk(stream);
    if (stream->at == stream->buffer.length)
        stream->problem = stream->next_problem;
    if (stream->at - stream->mark > MAX_ROW_BYTES)
        stream->problem = TOO_LARGE;
    if (stream->mark_line - stream->gap_line > MAX_GAP_LINES ||
        (int64_t)stream->mark - stream->gap_start > MAX_GAP_BYTES)
        stream->problem = TOO_BLANK;
    return !stream->problem && stream->buffer.length - stream->at >= n;
}

int stream_peek(Stream *stream)
{
    return has(stream, 1) ? (unsigned char)stream->buffer.data[stream->at] : EOF;
}

void stream_skip(Stream *stream)
{
    if (has(stream, 1))
        stream->line += stream->buffer.data[stream->at++] == '\n';
}

bool stream_skip_bom(Stream *stream)
{
    bool found = has(stream, 3) && !memcmp(stream->buffer.data + stream->at, "\xEF\xBB\xBF", 3);
    stream->at += found ? 3 : 0;
    return found;
}

void stream_skip_line(Stream *stream)
{
    const char *end = NULL;
    while (!end && has(stream, 1)) {
        const Text *buffer = &stream->buffer;
        end = memchr(buffer->data + stream->at, '\n', buffer->length - stream->at);
        stream->at = end ? (size_t)(end - buffer->data) : buffer->length;
    }
    stream_skip(stream);
}

Slice stream_ahead(Stream *stream)
{
    has(stream, CHUNK_BYTES / 2);
    return (Slice){stream->buffer.data + stream->at, stream->buffer.length - stream->at};
}

void stream_mark(Stream *stream)
{
    stream->mark = stream->at;
    stream->mark_line = stream->line;
}

Slice stream_since_mark(const Stream *stream)
{
    return (Slice){stream->buffer.data + stream->mark, stream->at - stream->mark};
}

void stream_end_row(Stream *stream)
{
    stream->gap_start = (int64_t)stream->at;
    stream->gap_line = stream->line;
}

void stream_rewind(Stream *stream)
{
    stream->at = stream->mark;
    stream->line = stream->mark_line;
    stream->problem = NULL;
}
