/* CSV and TSV. Every cell is a string. */
#include <csv.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "engines/data/formats/format.h"

enum { RECORDS_SAMPLED = 20, MAX_COLUMNS = 1 << 16 };

typedef struct {
    char delimiter;
    Quotes quotes; /* `auto` lasts until the file shows which it is. */
    json_t *cells; /* Of the latest record; not yet known to be UTF-8. */
    bool has_ended;
} Table;

static void add_cell(void *bytes, size_t length, void *context)
{
    Table *table = context;
    if (json_array_size(table->cells) <= MAX_COLUMNS)
        json_array_append_new(table->cells, json_stringn_nocheck(bytes ? bytes : "", length));
}

static void end_record(int terminator UNUSED, void *table)
{
    ((Table *)table)->has_ended = true;
}

static int is_never(unsigned char byte UNUSED)
{
    return 0;
}

static Slice cell_at(const Table *table, size_t i)
{
    const json_t *cell = json_array_get(table->cells, i);
    return (Slice){json_string_value(cell), json_string_length(cell)};
}

/* Reads lines from the mark until they make a record. False if they break the rules of quoting. */
static bool read_cells(Stream *stream, Table *table, bool quoted)
{
    struct csv_parser parser;
    csv_init(&parser, quoted ? CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL : CSV_REPALL_NL);
    csv_set_delim(&parser, (unsigned char)table->delimiter);
    csv_set_space_func(&parser, is_never);
    csv_set_blk_size(&parser, 1 << 16);
    if (!quoted)
        csv_set_quote(&parser, '\r'); /* No line holds one. */
    stream_rewind(stream);
    json_array_clear(table->cells);
    table->has_ended = false;
    bool valid = true;
    while (valid && !table->has_ended && stream_peek(stream) != EOF) {
        size_t start = stream_since_mark(stream).length;
        stream_skip_line(stream);
        Slice text = stream_since_mark(stream);
        valid = csv_parse(&parser, text.bytes + start, text.length - start, add_cell, end_record,
                          table) == text.length - start;
    }
    valid = valid && csv_fini(&parser, add_cell, end_record, table) == 0;
    csv_free(&parser);
    return valid;
}

/* Reads the next line as it is. False if quotes could mean anything in it. */
static bool read_plain_line(Stream *stream, Table *table)
{
    read_cells(stream, table, false);
    for (size_t i = 0; i < json_array_size(table->cells); i++) {
        Slice cell = cell_at(table, i);
        if (table->delimiter != '\t')
            cell = without_blanks(cell); /* As in `a, "b, c"`. */
        if (slice_starts_with(cell, slice_from("\"")))
            return false;
    }
    return true;
}

/* An opening quote that was only text takes in whole rows, up to some later quote. */
static bool swallows_rows(const Table *table)
{
    for (size_t i = 0; i < json_array_size(table->cells); i++) {
        Slice cell = cell_at(table, i);
        if (memchr(cell.bytes, '\n', cell.length) && memchr(cell.bytes, '\t', cell.length))
            return true;
    }
    return false;
}

static bool has_quote(Slice text)
{
    return memchr(text.bytes, '"', text.length);
}

/* Spreadsheets and pandas quote the cells of a TSV file; most data sets leave quotes as text. */
static void read_undecided(RowReader *reader, Table *table)
{
    Stream *stream = &reader->stream;
    size_t width = json_array_size(reader->columns);
    bool plain_fits = !width || json_array_size(table->cells) == width;
    if (read_cells(stream, table, true) && !(plain_fits && swallows_rows(table)) &&
        (!width || !plain_fits || json_array_size(table->cells) == width)) {
        for (size_t i = 0; i < json_array_size(table->cells); i++)
            if (has_quote(cell_at(table, i)))
                table->quotes = QUOTES_ON;
        return;
    }
    table->quotes = QUOTES_OFF;
    read_cells(stream, table, false);
}

/* Reads the record at the mark. */
static bool read_record(RowReader *reader, Table *table)
{
    Stream *stream = &reader->stream;
    bool is_plain = read_plain_line(stream, table);
    if (is_plain && table->quotes == QUOTES_AUTO && has_quote(stream_since_mark(stream)))
        table->quotes = QUOTES_OFF;
    if (is_plain || table->quotes == QUOTES_OFF)
        return true;
    if (table->quotes == QUOTES_ON)
        return read_cells(stream, table, true);
    read_undecided(reader, table);
    return true;
}

static bool is_blank(const Table *table)
{
    for (size_t i = 0; i < json_array_size(table->cells); i++)
        if (without_blanks(cell_at(table, i)).length)
            return false;
    return true;
}

/* Leaves no cells at the end of the file. */
static Status next_record(RowReader *reader, Table *table, Error *err)
{
    Stream *stream = &reader->stream;
    do {
        json_array_clear(table->cells);
        stream_mark(stream);
        stream_skip_bom(stream);
        stream_mark(stream);
        if (stream_peek(stream) == EOF)
            return OK;
        row_starts_at(reader, stream->line);
        if (!read_record(reader, table))
            return bad_input(err,
                             "%s: a quoted cell must start right after \"%c\", end right before "
                             "one, and double the quotes inside it; if quotes are only text in "
                             "this file, set `quotes` to false",
                             reader->where.data, table->delimiter);
        if (json_array_size(table->cells) > MAX_COLUMNS)
            return bad_input(err, "%s: more than the limit of %d columns", reader->where.data,
                             MAX_COLUMNS);
    } while (is_blank(table));
    return OK;
}

/* How many of the first records the delimiter splits as it does the first; 0 if not that one. */
static int agreeing_records(Slice sample, char delimiter, bool has_quotes)
{
    int first = 0, count = 0, n_agreeing = 0, n_records = 0;
    bool quoted = false;
    for (size_t i = 0; i <= sample.length && n_records < RECORDS_SAMPLED; i++) {
        char byte = i < sample.length ? sample.bytes[i] : '\n';
        quoted ^= has_quotes && byte == '"';
        count += !quoted && byte == delimiter;
        if (byte != '\n' || quoted || i == 0 || sample.bytes[i - 1] == '\n')
            continue;
        first = n_records++ ? first : count;
        n_agreeing += first && count == first;
        count = 0;
    }
    return n_agreeing;
}

/* Spreadsheets write semicolons where the comma marks decimals, and may say so in a first line. */
static char find_delimiter(RowReader *reader)
{
    const ReadOptions *options = &reader->options;
    Slice sample = stream_ahead(&reader->stream);
    char best = options->format == FILE_TSV ? '\t' : ',';
    if (slice_starts_with(sample, slice_from("sep=")) && sample.length > 5 &&
        sample.bytes[5] == '\n') {
        best = sample.bytes[4];
        stream_skip_line(&reader->stream);
    } else if (options->format == FILE_CSV) {
        bool has_quotes = options->quotes != QUOTES_OFF;
        for (const char *other = ";\t|"; *other; other++)
            if (agreeing_records(sample, *other, has_quotes) >
                MAX(!options->header, agreeing_records(sample, best, has_quotes)))
                best = *other;
    }
    return options->delimiter ? options->delimiter[0] : best;
}

/* A column without a name has its number. */
static Status name_columns(RowReader *reader, const Table *table, Error *err)
{
    reader->columns = json_array();
    reader->row = json_object();
    for (size_t i = 0; i < json_array_size(table->cells); i++) {
        Slice cell = without_blanks(cell_at(table, i));
        json_t *name = reader->options.header && cell.length
                           ? json_stringn(cell.bytes, strnlen(cell.bytes, cell.length))
                           : json_sprintf("%zu", i);
        if (!name)
            return bad_input(err, "%s: the header is not valid UTF-8; save the file as UTF-8",
                             reader->where.data);
        json_array_append_new(reader->columns, name);
        if (json_object_get(reader->row, json_string_value(name)))
            return bad_input(err,
                             "%s: two columns are named \"%.60s\"; rename one, or set "
                             "`header` to false if this line is a row",
                             reader->where.data, json_string_value(name));
        json_object_set_new(reader->row, json_string_value(name), json_null());
    }
    return OK;
}

static Status open_table(RowReader *reader, Error *err)
{
    Table *table = reader->state;
    const char *delimiter = reader->options.delimiter;
    if (delimiter && (strlen(delimiter) != 1 || strchr("\"\r\n", delimiter[0])))
        return bad_input(err,
                         "%s: `delimiter` must be one ASCII character other than a quote or "
                         "a line ending, such as \";\" or \"\\t\"",
                         reader->name);
    stream_skip_bom(&reader->stream);
    table->cells = json_array();
    table->delimiter = find_delimiter(reader);
    table->quotes = reader->options.quotes;
    if (table->quotes == QUOTES_AUTO && table->delimiter != '\t')
        table->quotes = QUOTES_ON;
    TRY(next_record(reader, table, err));
    TRY(row_reader_locate(reader, stream_status(&reader->stream, err), err));
    if (!reader->options.header)
        stream_rewind(&reader->stream);
    return name_columns(reader, table, err);
}

static Status refuse_width(const RowReader *reader, const Table *table, Error *err)
{
    size_t n = json_array_size(table->cells), width = json_array_size(reader->columns);
    const char *advice =
        n < width ? "is a delimiter missing, or a line break outside quotes?"
        : reader->n_rows == 0 && width == 1
            ? "remove any title above the header, and quote cells that hold the delimiter"
            : "quote cells that hold the delimiter";
    char shown[] = {'"', table->delimiter, '"', '\0'};
    return bad_input(err, "%s: split at %s, the row has %zu cell%s, but the first line has %zu; %s",
                     reader->where.data, table->delimiter == '\t' ? "tabs" : shown, n,
                     n == 1 ? "" : "s", width, advice);
}

static Status next_table(RowReader *reader, Error *err)
{
    Table *table = reader->state;
    TRY(next_record(reader, table, err));
    size_t n = json_array_size(table->cells), width = json_array_size(reader->columns);
    if (n == 0)
        return OK;
    reader->can_continue = true;
    while (n > width && cell_at(table, n - 1).length == 0)
        n--;
    if (n != width)
        return refuse_width(reader, table, err);
    reader->row = json_object();
    for (size_t i = 0; i < width; i++)
        TRY(row_string(reader, json_string_value(json_array_get(reader->columns, i)),
                       cell_at(table, i), err));
    return OK;
}

static void close_table(RowReader *reader)
{
    json_decref(((Table *)reader->state)->cells);
}

const RowFormat TABLE_ROWS = {sizeof(Table), open_table, next_table, close_table};
