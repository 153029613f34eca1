#include "engines/data/jsonl.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { MAX_FIELDS_LISTED = 12 };
static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";

typedef enum { AT_START, IN_LINES, IN_ARRAY, AT_END } Position;

struct RowReader {
    FILE *file;
    char *name, *where;
    Position position;
    int next;       /* One byte of lookahead, with every line ending turned into '\n'. */
    bool after_cr;  /* So a following LF belongs to the same line ending. */
    int read_error; /* An errno. */
    bool can_continue;
    int64_t line, row_line, n_rows;
    Text source; /* Of the latest row. */
    json_t *row;
};

static void advance(RowReader *reader)
{
    reader->line += reader->next == '\n';
    int byte = getc_unlocked(reader->file);
    if (byte == '\n' && reader->after_cr)
        byte = getc_unlocked(reader->file);
    if (byte == EOF && ferror(reader->file))
        reader->read_error = errno;
    reader->after_cr = byte == '\r';
    reader->next = reader->after_cr ? '\n' : byte;
}

/* Byte order marks count as blank on any line, because files get concatenated. */
static void skip_blanks(RowReader *reader)
{
    while (reader->next > 0 &&
           (strchr(" \t\n", reader->next) || strchr(BYTE_ORDER_MARK, reader->next)))
        advance(reader);
}

static void mark_row_start(RowReader *reader)
{
    reader->row_line = reader->line;
    free(reader->where);
    reader->where = string_format("%s:%" PRId64, reader->name, reader->line);
    text_truncate(&reader->source, 0);
}

Status row_reader_open(RowReader **out, const char *path, Error *err)
{
    bool piped = string_is(path, "-");
    FILE *file = piped ? stdin : fopen(path, "rbe");
    if (!file)
        return bad_input(err, "%s: %s", path, strerror(errno));
    *out = NEW(RowReader, 1);
    **out =
        (RowReader){.file = file, .name = string_copy(piped ? "standard input" : path), .line = 1};
    mark_row_start(*out);
    return OK;
}

void row_reader_close(RowReader *reader)
{
    if (!reader)
        return;
    if (reader->file != stdin)
        fclose(reader->file);
    json_decref(reader->row);
    text_free(&reader->source);
    free(reader->where);
    free(reader->name);
    free(reader);
}

static Status take_byte(RowReader *reader, Error *err)
{
    if (reader->source.length == MAX_ROW_BYTES)
        return bad_input(err, "%s: the row is larger than the limit of %d MiB", reader->where,
                         MAX_ROW_BYTES >> 20);
    char byte = (char)reader->next;
    text_append(&reader->source, &byte, 1);
    advance(reader);
    return OK;
}

static Status take_line(RowReader *reader, Error *err)
{
    while (reader->next != '\n' && reader->next != EOF)
        TRY(take_byte(reader, err));
    return OK;
}

/* Finds only where the element ends; Jansson judges what it holds. */
static Status take_element(RowReader *reader, Error *err)
{
    bool quoted = false, escaped = false;
    for (int depth = 0; reader->next != EOF;) {
        int byte = reader->next;
        if (!quoted && depth == 0 && (byte == ',' || byte == ']'))
            break;
        TRY(take_byte(reader, err));
        if (byte == '"' && !escaped)
            quoted = !quoted;
        else if (!quoted && (byte == '{' || byte == '['))
            depth++;
        else if (quoted ? byte == '\n' : (byte == '}' || byte == ']') && --depth <= 0)
            break;
        escaped = quoted && byte == '\\' && !escaped;
    }
    return OK;
}

/* Moves to the next element, or past the array's end. */
static Status pass_separator(RowReader *reader, Error *err)
{
    if (reader->next == ',' && reader->n_rows > 0) {
        advance(reader);
        skip_blanks(reader);
    } else if (reader->n_rows > 0 && reader->next != ']' && reader->next != EOF) {
        return bad_input(err, "%s:%" PRId64 ": expected \",\" or \"]\" after a row of the array",
                         reader->name, reader->line);
    }
    if (reader->next == EOF)
        return bad_input(err,
                         "%s:%" PRId64 ": the array has no closing \"]\"; is the file cut short?",
                         reader->name, reader->line);
    if (reader->next != ']')
        return OK;
    advance(reader);
    skip_blanks(reader);
    reader->position = AT_END;
    if (reader->next != EOF)
        return bad_input(err, "%s:%" PRId64 ": text follows the array's closing \"]\"",
                         reader->name, reader->line);
    return OK;
}

/* What a file is, if its first row is no JSON. */
static const char *other_format(const RowReader *reader)
{
    static const struct {
        const char *magic, *name;
    } FORMATS[] = {
        {"\x1F\x8B", "gzip"},   {"\x28\xB5\x2F\xFD", "Zstandard"},
        {"PAR1", "Parquet"},    {"ARROW1", "Arrow"},
        {"PK\x03\x04", "ZIP"},  {"\xFF\xFF\xFF\xFF", "Arrow"},
        {"\xFF\xFE", "UTF-16"}, {"\xFE\xFF", "UTF-16"},
    };
    const Text *source = &reader->source;
    for (size_t i = 0; i < LENGTH(FORMATS); i++)
        if (starts_with(source->data, FORMATS[i].magic))
            return FORMATS[i].name;
    if (memchr(source->data, '\0', MIN(source->length, 2)))
        return "UTF-16 or binary";
    if (ends_with(reader->name, ".csv"))
        return "CSV";
    return ends_with(reader->name, ".tsv") ? "TSV" : NULL;
}

static const char *advice(const RowReader *reader, const json_error_t *problem)
{
    if (json_error_code(problem) == json_error_invalid_utf8)
        return "; save the file as UTF-8";
    if (json_error_code(problem) == json_error_premature_end_of_input && reader->next == EOF)
        return "; is the file cut short?";
    if (strstr(problem->text, "'NaN'") || strstr(problem->text, "'Infinity'"))
        return "; JSON has no NaN or Infinity, so write null";
    return reader->position == IN_LINES ? "; each line must hold one JSON object" : "";
}

const char *json_kind(const json_t *value)
{
    switch (json_typeof(value)) {
    case JSON_OBJECT: return "an object";
    case JSON_ARRAY: return "a list";
    case JSON_STRING: return "a string";
    case JSON_NULL: return "null";
    default: return json_is_number(value) ? "a number" : "a boolean";
    }
}

Text json_serialized(const json_t *value)
{
    char *dump = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_t *again = json_loads(dump, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (!json_equal(value, again)) {
        free(dump);
        dump = json_dumps(value, JSON_ENCODE_ANY);
    }
    Text text = text_from(dump, strlen(dump));
    json_decref(again);
    free(dump);
    return text;
}

static Status parse_row(RowReader *reader, Error *err)
{
    const Text *source = &reader->source;
    size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES;
    json_error_t problem;
    reader->row = json_loadb(source->data, source->length, flags, &problem);
    /* An id or hash past 63 bits must not cost the row. */
    if (!reader->row && json_error_code(&problem) == json_error_numeric_overflow)
        reader->row =
            json_loadb(source->data, source->length, flags | JSON_DECODE_INT_AS_REAL, &problem);
    const char *format =
        !json_is_object(reader->row) && reader->n_rows == 1 ? other_format(reader) : NULL;
    if (format)
        return bad_input(
            err,
            "%s: %s files are not supported by this version; convert it to JSON Lines in UTF-8",
            reader->name, format);
    reader->can_continue = reader->row || reader->position == IN_LINES;
    if (!reader->row) {
        Text cause = {0};
        text_append_lossy(&cause, problem.text, strlen(problem.text));
        error_set(err, "%s:%" PRId64 ": not valid JSON: %s%s", reader->name,
                  reader->row_line + MAX(problem.line, 1) - 1, cause.data,
                  advice(reader, &problem));
        text_free(&cause);
        return BAD_INPUT;
    }
    if (!json_is_object(reader->row))
        return bad_input(err, "%s: the row is %s; expected an object such as {\"prompt\": \"...\"}",
                         reader->where, json_kind(reader->row));
    return OK;
}

static Status read_row(RowReader *reader, Error *err)
{
    if (reader->position == AT_START) {
        advance(reader);
        skip_blanks(reader);
        reader->position = reader->next == '[' ? IN_ARRAY : IN_LINES;
        if (reader->position == IN_ARRAY)
            advance(reader);
    }
    skip_blanks(reader);
    if (reader->position == IN_ARRAY)
        TRY(pass_separator(reader, err));
    if (reader->next == EOF)
        return OK;
    mark_row_start(reader);
    reader->n_rows++;
    TRY(reader->position == IN_ARRAY ? take_element(reader, err) : take_line(reader, err));
    return parse_row(reader, err);
}

Status row_reader_next(RowReader *reader, const json_t **row, Error *err)
{
    json_decref(reader->row);
    reader->row = NULL;
    reader->can_continue = false;
    Status status = read_row(reader, err);
    if (reader->read_error) {
        reader->can_continue = false;
        status = bad_input(err, "%s: %s", reader->name, strerror(reader->read_error));
    }
    *row = status ? NULL : reader->row;
    return status;
}

bool row_reader_can_continue(const RowReader *reader)
{
    return reader->can_continue;
}

int64_t row_reader_line(const RowReader *reader)
{
    return reader->row_line;
}

const char *row_reader_where(const RowReader *reader)
{
    return reader->where;
}

Status row_reader_locate(const RowReader *reader, Status status, Error *err)
{
    return status ? error_wrap(status, err, "%s", reader->where) : OK;
}

json_t *row_reader_field(const RowReader *reader, const char *field)
{
    return json_object_get(reader->row, field);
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
    error_set(err, "%s: no field \"%s\" (the row has %s)", reader->where, field,
              n ? fields.data : "none");
    text_free(&fields);
    return BAD_INPUT;
}

Status row_reader_text(const RowReader *reader, const char *field, Text *out, Error *err)
{
    const json_t *value = json_object_get(reader->row, field);
    if (!value)
        return row_reader_missing(reader, field, err);
    if (!json_is_string(value))
        return bad_input(err, "%s: field \"%s\" is %s; expected a string", reader->where, field,
                         json_kind(value));
    text_append(out, json_string_value(value), json_string_length(value));
    return OK;
}
