/* What a file format gives the row reader, and gets from it. */
#pragma once

#include "engines/data/formats/stream.h"
#include "engines/data/row_reader.h"

/* Errors name the file. */
typedef struct {
    size_t state_size;
    Status (*open)(RowReader *reader, Error *err); /* May be NULL. */
    /* Sets reader->row, or leaves it NULL at the end. */
    Status (*next)(RowReader *reader, Error *err);
    void (*close)(RowReader *reader); /* May be NULL. Follows a failed `open` too. */
} RowFormat;

extern const RowFormat JSON_ROWS, TABLE_ROWS, TEXT_ROWS, PARQUET_ROWS;

struct RowReader {
    char *name;
    ReadOptions options;
    const RowFormat *format;
    void *state; /* The format's own; starts zeroed. */
    Stream stream;
    json_t *columns; /* A table's names, in order. */
    const char *alias, *aliased;
    bool (*is_wanted)(void *context);
    void *context;
    bool has_ended;
    int64_t n_rows; /* Before the one that is being read. */

    json_t *row;
    int64_t line;
    Text where;
    bool can_continue; /* Set as soon as the row's end is known. */
};

Slice without_blanks(Slice bytes); /* At either end. The bytes need not be UTF-8. */
void row_starts_at(RowReader *reader, int64_t line);
/* Adds a field to the row, if the text is UTF-8. */
Status row_string(RowReader *reader, const char *field, Slice text, Error *err);
