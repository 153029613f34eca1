/* Rows of JSON objects, one a line or all in one array. */
#pragma once

#include <stdint.h>

#include "base/json.h"

enum { MAX_ROW_BYTES = 16 << 20 };

typedef struct RowReader RowReader;

Status row_reader_open(RowReader **out, const char *path, Error *err); /* "-" is standard input. */
void row_reader_close(RowReader *reader);                              /* Accepts NULL. */

/* *row is NULL at the end, and else lasts until the next call. Errors give file and line. */
Status row_reader_next(RowReader *reader, const json_t **row, Error *err);
/* Whether the rows after a failed one can still be read. */
bool row_reader_can_continue(const RowReader *reader);
/* The line where the latest row starts. */
int64_t row_reader_line(const RowReader *reader);
/* "file:line" of the latest row. */
const char *row_reader_where(const RowReader *reader);
/* Appends a string field of the latest row. Anything else is an error with file, line and field. */
Status row_reader_text(const RowReader *reader, const char *field, Text *out, Error *err);
/* The error for a field that the latest row lacks; it lists those that the row has. */
Status row_reader_missing(const RowReader *reader, const char *field, Error *err);
