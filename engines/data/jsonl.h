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
/* Puts that before the error, if `status` is one. */
Status row_reader_locate(const RowReader *reader, Status status, Error *err);
json_t *row_reader_field(const RowReader *reader, const char *field); /* NULL if it is absent. */
/* Appends a string field of the latest row. Anything else is an error with file, line and field. */
Status row_reader_text(const RowReader *reader, const char *field, Text *out, Error *err);
/* The error for a field that the latest row lacks; it lists those that the row has. */
Status row_reader_missing(const RowReader *reader, const char *field, Error *err);

const char *json_kind(const json_t *value); /* Such as "a list". */
/* With 15 digits where they suffice, so that 0.1 stays "0.1". */
Text json_serialized(const json_t *value);
