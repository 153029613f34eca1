#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "engines/data/formats/format.h"

enum { MAX_FIELDS_LISTED = 12 };

static Status start_reading(RowReader *reader, Error *err)
{
    static const RowFormat *const FORMATS[] = {
        [FILE_AUTO] = &JSON_ROWS, [FILE_JSON] = &JSON_ROWS, [FILE_CSV] = &TABLE_ROWS,
        [FILE_TSV] = &TABLE_ROWS, [FILE_TEXT] = &TEXT_ROWS, [FILE_PARQUET] = &PARQUET_ROWS};
    Slice start = stream_ahead(&reader->stream);
    TRY(stream_status(&reader->stream, err));
    TRY(file_format_settle(&reader->options.format, reader->name, start, err));
    reader->format = FORMATS[reader->options.format];
    reader->state = alloc_zeroed(1, reader->format->state_size);
    return OK;
}

Status row_reader_open(RowReader **out, const char *path, const ReadOptions *options, Error *err)
{
    RowReader *reader = NEW(RowReader, 1);
    reader->name = string_copy(string_is(path, "-") ? "standard input" : path);
    reader->options = *options;
    Status status = stream_open(&reader->stream, path, err);
    if (status == OK)
        status = start_reading(reader, err);
    if (status) {
        error_prefix(err, "%s", reader->name);
    } else {
        row_starts_at(reader, 1);
        status = reader->format->open ? reader->format->open(reader, err) : OK;
    }
    if (status)
        row_reader_close(reader);
    *out = status ? NULL : reader;
    return status;
}

void row_reader_close(RowReader *reader)
{
    if (!reader)
        return;
    if (reader->format && reader->format->close)
        reader->format->close(reader);
    stream_close(&reader->stream);
    json_decref(reader->columns);
    json_decref(reader->row);
    text_free(&reader->where);
    free(reader->state);
    free(reader->name);
    free(reader);
}

void row_reader_alias(RowReader *reader, const char *name, const char *field)
{
    reader->alias = name;
    reader->aliased = field;
}

void row_reader_filter(RowReader *reader, bool (*is_wanted)(void *context), void *context)
{
    reader->is_wanted = is_wanted;
    reader->context = context;
}

Slice without_blanks(Slice bytes)
{
    size_t start = 0, end = bytes.length;
    while (start < end && isspace((unsigned char)bytes.bytes[start]))
        start++;
    while (start < end && isspace((unsigned char)bytes.bytes[end - 1]))
        end--;
    return slice_part(bytes, start, end);
}

void row_starts_at(RowReader *reader, int64_t line)
{
    reader->line = line;
    text_truncate(&reader->where, 0);
    text_appendf(&reader->where, "%s:%s%" PRId64, reader->name,
                 reader->format == &PARQUET_ROWS ? " row " : "", line);
}

Status row_string(RowReader *reader, const char *field, Slice text, Error *err)
{
    if (utf8_valid_length(text) < text.length)
        return bad_input(err, "%s: field \"%s\" is not valid UTF-8; save the file as UTF-8",
                         reader->where.data, field);
    json_object_set_new_nocheck(reader->row, field, json_stringn_nocheck(text.bytes, text.length));
    return OK;
}

static Status read_row(RowReader *reader, Error *err)
{
    json_decref(reader->row);
    reader->row = NULL;
    reader->can_continue = false;
    Status status = reader->format->next(reader, err);
    reader->n_rows += status || reader->row;
    if (stream_status(&reader->stream, err)) {
        reader->can_continue = false;
        status = row_reader_locate(reader, BAD_INPUT, err);
    }
    stream_end_row(&reader->stream);
    reader->has_ended = status == OK && !reader->row;
    return status;
}

Status row_reader_next(RowReader *reader, const json_t **row, Error *err)
{
    Status status;
    do
        status = read_row(reader, err);
    while (reader->can_continue && reader->is_wanted && !reader->is_wanted(reader->context));
    *row = status ? NULL : reader->row;
    return status;
}

bool row_reader_can_continue(const RowReader *reader)
{
    return reader->can_continue;
}

bool row_reader_has_ended(const RowReader *reader)
{
    return reader->has_ended;
}

bool row_reader_has_cells(const RowReader *reader)
{
    return reader->format == &TABLE_ROWS;
}

bool row_reader_lacks_header(const RowReader *reader)
{
    return row_reader_has_cells(reader) && !reader->options.header;
}

double row_reader_progress(const RowReader *reader)
{
    return reader->format == &PARQUET_ROWS ? 0 : stream_progress(&reader->stream);
}

int64_t row_reader_line(const RowReader *reader)
{
    return reader->line;
}

const char *row_reader_unit(const RowReader *reader)
{
    return reader->format == &PARQUET_ROWS ? "row" : "line";
}

const char *row_reader_where(const RowReader *reader)
{
    return reader->where.data;
}

Status row_reader_locate(const RowReader *reader, Status status, Error *err)
{
    return status ? error_wrap(status, err, "%s", reader->where.data) : OK;
}

static const char *real_name(const RowReader *reader, const char *field)
{
    return string_is(field, reader->alias) ? reader->aliased : field;
}

static const char *column_meant_by(const RowReader *reader, const char *field)
{
    char *end;
    size_t number = strtoul(field, &end, 10);
    if (isdigit((unsigned char)*field) && !*end)
        return json_string_value(json_array_get(reader->columns, number));
    for (size_t i = 0; reader->format == &TABLE_ROWS && i < json_array_size(reader->columns); i++) {
        const char *name = json_string_value(json_array_get(reader->columns, i));
        if (strcasecmp(name, field) == 0)
            return name;
    }
    return NULL;
}

json_t *row_reader_field(const RowReader *reader, const char *field)
{
    field = real_name(reader, field);
    json_t *value = json_object_get(reader->row, field);
    return value || !field ? value : json_object_get(reader->row, column_meant_by(reader, field));
}

static const char *table_advice(const RowReader *reader)
{
    if (reader->format != &TABLE_ROWS || !reader->options.header)
        return "";
    const char *first = json_string_value(json_array_get(reader->columns, 0));
    if (json_array_size(reader->columns) == 1 && strpbrk(first, ",;\t|"))
        return "; if that is several columns, set `delimiter`, and if it is a title, remove it";
    return "; the first line is read as the columns' names, so remove any title, or set `header` "
           "to false";
}

Status row_reader_missing(const RowReader *reader, const char *field, Error *err)
{
    Text fields = {0};
    int n = 0;
    const char *name;
    json_t *value;
    json_object_foreach(reader->row, name, value)
    {
        if (n++ == MAX_FIELDS_LISTED) {
            text_appendf(&fields, ", ...");
            break;
        }
        text_appendf(&fields, "%s\"%.60s\"", n > 1 ? ", " : "", name);
    }
    error_set(err, "%s: no field \"%s\" (the row has %s)%s", reader->where.data,
              real_name(reader, field), n ? fields.data : "none", table_advice(reader));
    text_free(&fields);
    return BAD_INPUT;
}

Status row_reader_text(const RowReader *reader, const char *field, Text *out, Error *err)
{
    const json_t *value = row_reader_field(reader, field);
    if (!value)
        return row_reader_missing(reader, field, err);
    if (!json_is_string(value))
        return bad_input(err, "%s: field \"%s\" is %s; expected a string", reader->where.data,
                         real_name(reader, field), json_kind(value));
    text_append(out, json_string_value(value), json_string_length(value));
    return OK;
}
