/* The rows of a file of any format, each as a JSON object. */
#pragma once

#include <stdint.h>

#include "engines/data/file_format.h"
#include "engines/data/json_values.h"

enum { MAX_ROW_BYTES = 16 << 20 };

typedef enum { QUOTES_AUTO, QUOTES_OFF, QUOTES_ON } Quotes;
typedef enum { BY_LINE, BY_PARAGRAPH, BY_DOCUMENT } TextUnit;

typedef struct {
    FileFormat format;
    bool header;
    char *delimiter; /* NULL: found from the first rows. */
    Quotes quotes;
    TextUnit sample_by;
} ReadOptions;

typedef struct RowReader RowReader;

/* "-" is standard input. */
Status row_reader_open(RowReader **out, const char *path, const ReadOptions *options, Error *err);
void row_reader_close(RowReader *reader); /* Accepts NULL. */
/* From now on, `name` stands for `field`. Both strings must outlast the reader. */
void row_reader_alias(RowReader *reader, const char *name, const char *field);
/* Asks once for each row, malformed ones included, and passes over those that are not wanted. */
void row_reader_filter(RowReader *reader, bool (*is_wanted)(void *context), void *context);

/* *row is NULL at the end, and else lasts until the next call. Errors give file and line. */
Status row_reader_next(RowReader *reader, const json_t **row, Error *err);
/* Whether the rows after a failed one can still be read. */
bool row_reader_can_continue(const RowReader *reader);
bool row_reader_has_ended(const RowReader *reader);    /* Having given all its rows. */
bool row_reader_has_cells(const RowReader *reader);    /* CSV or TSV: every field is a string. */
bool row_reader_lacks_header(const RowReader *reader); /* Such a table's columns have numbers. */
double row_reader_progress(const RowReader *reader);   /* From 0 to 1; 0 if it is not known. */
/* The line where the latest row starts; in Parquet, the row's number from 1. */
int64_t row_reader_line(const RowReader *reader);
const char *row_reader_unit(const RowReader *reader); /* "line" or "row". */
/* "file:line", or "file: row N", of the latest row. */
const char *row_reader_where(const RowReader *reader);
/* Puts that before the error, if `status` is one. */
Status row_reader_locate(const RowReader *reader, Status status, Error *err);
/* NULL if it is absent. In a table, a number that is no column's name counts columns from 0,
 * and a CSV header may be in any case. */
json_t *row_reader_field(const RowReader *reader, const char *field);
/* Appends a string field of the latest row. Anything else is an error with file, line and field. */
Status row_reader_text(const RowReader *reader, const char *field, Text *out, Error *err);
/* The error for a field that the latest row lacks; it lists those that the row has. */
Status row_reader_missing(const RowReader *reader, const char *field, Error *err);
