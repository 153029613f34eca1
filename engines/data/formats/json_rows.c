/* JSON objects, one a line or all in one array. */
#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "engines/data/formats/format.h"

typedef struct {
    bool is_array, has_ended;
} JsonState;

static void skip_blanks(Stream *stream)
{
    for (;;) {
        stream_mark(stream);
        int byte = stream_peek(stream);
        if (byte == ' ' || byte == '\t' || byte == '\n')
            stream_skip(stream);
        else if (!stream_skip_bom(stream))
            return;
    }
}

/* Finds only where the element ends; Jansson judges what it holds. */
static void skip_element(Stream *stream)
{
    bool quoted = false, escaped = false;
    for (int depth = 0, byte; (byte = stream_peek(stream)) != EOF;) {
        if (!quoted && depth == 0 && (byte == ',' || byte == ']'))
            break;
        stream_skip(stream);
        if (byte == '"' && !escaped)
            quoted = !quoted;
        else if (!quoted && (byte == '{' || byte == '['))
            depth++;
        else if (quoted ? byte == '\n' : (byte == '}' || byte == ']') && --depth <= 0)
            break;
        escaped = quoted && byte == '\\' && !escaped;
    }
}

static Status refuse_here(const RowReader *reader, const char *cause, Error *err)
{
    return bad_input(err, "%s:%" PRId64 ": %s", reader->name, reader->stream.line, cause);
}

/* Moves to the next element, or past the array's end. */
static Status pass_separator(RowReader *reader, JsonState *state, Error *err)
{
    Stream *stream = &reader->stream;
    int byte = stream_peek(stream);
    if (byte == ',' && reader->n_rows > 0) {
        stream_skip(stream);
        skip_blanks(stream);
    } else if (reader->n_rows > 0 && byte != ']' && byte != EOF) {
        return refuse_here(reader, "expected \",\" or \"]\" after a row of the array", err);
    }
    if (stream_peek(stream) == EOF)
        return refuse_here(reader, "the array has no closing \"]\"; is the file cut short?", err);
    if (stream_peek(stream) != ']')
        return OK;
    stream_skip(stream);
    skip_blanks(stream);
    state->has_ended = true;
    if (stream_peek(stream) != EOF)
        return refuse_here(reader, "text follows the array's closing \"]\"", err);
    return OK;
}

static const char *advice(RowReader *reader, bool is_array, bool is_object,
                          const json_error_t *problem)
{
    if (json_error_code(problem) == json_error_invalid_utf8)
        return "; save the file as UTF-8";
    if (json_error_code(problem) == json_error_premature_end_of_input &&
        stream_peek(&reader->stream) == EOF)
        return "; is the file cut short?";
    if (strstr(problem->text, "'NaN'") || strstr(problem->text, "'Infinity'"))
        return "; JSON has no NaN or Infinity, so write null";
    if (!is_object && reader->n_rows == 0 && reader->options.format == FILE_AUTO)
        return "; if this is CSV, TSV or text, set `format`";
    return is_array ? "" : "; each line must hold one JSON object";
}

static Status parse_row(RowReader *reader, bool is_array, Error *err)
{
    Slice source = stream_since_mark(&reader->stream);
    source.length -= !is_array && slice_ends_with(source, slice_from("\n"));
    reader->can_continue = !is_array;
    TRY(row_reader_locate(
        reader, json_check_limits(source.bytes, source.length, MAX_ROW_VALUES, err), err));
    size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES;
    json_error_t problem;
    reader->row = json_loadb(source.bytes, source.length, flags, &problem);
    /* An id or hash past 63 bits must not cost the row. */
    if (!reader->row && json_error_code(&problem) == json_error_numeric_overflow)
        reader->row =
            json_loadb(source.bytes, source.length, flags | JSON_DECODE_INT_AS_REAL, &problem);
    reader->can_continue = reader->row || !is_array;
    if (!reader->row) {
        Text cause = {0};
        text_append_lossy(&cause, problem.text, strlen(problem.text));
        error_set(err, "%s:%" PRId64 ": not valid JSON: %s%s", reader->name,
                  reader->line + MAX(problem.line, 1) - 1, cause.data,
                  advice(reader, is_array, slice_starts_with(source, slice_from("{")), &problem));
        text_free(&cause);
        return BAD_INPUT;
    }
    if (!json_is_object(reader->row))
        return bad_input(err, "%s: the row is %s; expected an object such as {\"prompt\": \"...\"}",
                         reader->where.data, json_kind(reader->row));
    return OK;
}

static Status open_json(RowReader *reader, Error *err UNUSED)
{
    JsonState *state = reader->state;
    skip_blanks(&reader->stream);
    state->is_array = stream_peek(&reader->stream) == '[';
    if (state->is_array)
        stream_skip(&reader->stream);
    return OK;
}

static Status next_json(RowReader *reader, Error *err)
{
    JsonState *state = reader->state;
    Stream *stream = &reader->stream;
    skip_blanks(stream);
    if (state->is_array && !state->has_ended)
        TRY(pass_separator(reader, state, err));
    if (stream_peek(stream) == EOF)
        return OK;
    row_starts_at(reader, stream->line);
    if (state->is_array)
        skip_element(stream);
    else
        stream_skip_line(stream);
    TRY(stream_status(stream, err));
    return parse_row(reader, state->is_array, err);
}

const RowFormat JSON_ROWS = {sizeof(JsonState), open_json, next_json};
