/* A file's bytes, unpacked if it is gzip, with every line ending turned into '\n'. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <zlib.h>

#include "engines/text/unicode.h"

/* A failure looks like the end of the file, until stream_status is asked. */
typedef struct {
    int descriptor; /* Owned by `file`. */
    gzFile file;
    Text buffer; /* Holds all from `mark` on. */
    size_t mark, at;
    int64_t line, mark_line;
    int64_t gap_start, gap_line; /* Where the last row ended; may lie before the buffer. */
    bool after_cr, is_drained;
    const char *problem;      /* Once reading has reached it. */
    const char *next_problem; /* What follows the buffer's end. */
} Stream;

/* "-" is standard input. Close *out even after a failure. */
Status stream_open(Stream *out, const char *path, Error *err);
void stream_close(Stream *stream);
Status stream_status(const Stream *stream, Error *err);
double stream_progress(const Stream *stream); /* From 0 to 1; 0 for a pipe. */

int stream_peek(Stream *stream); /* A byte, or EOF. */
void stream_skip(Stream *stream);
/* Passes a byte-order mark, which any line may have, because files get concatenated. */
bool stream_skip_bom(Stream *stream);
void stream_skip_line(Stream *stream); /* With its '\n'. */
/* The coming bytes, some thousands unless the file ends first. Slices last until the next call. */
Slice stream_ahead(Stream *stream);

/* Starts a row, and forgets all before it. Reading over MAX_ROW_BYTES from here is a failure. */
void stream_mark(Stream *stream);
Slice stream_since_mark(const Stream *stream);
void stream_rewind(Stream *stream); /* To the mark. */
/* What lies between here and the next row's mark is blank. Too much of it is a failure. */
void stream_end_row(Stream *stream);
