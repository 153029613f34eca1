/* Documents from rows of text. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/memory.h"
#include "engines/data/corpus/documents.h"
#include "engines/data/corpus/long_text.h"

enum { QUIET_SECONDS = 3 };

typedef struct {
    Documents *documents;
    const StringList *files;
    const DataSource *source;
    const Encoding *encoding;
    int64_t limit;
    int file;
    double start_time;
    bool shows_progress;
    int64_t n_blank, n_invalid; /* In this file. */
    Error first_invalid;
} Reading;

static void show_progress(Reading *reading, double files_done)
{
    reading->shows_progress |= clock_seconds() - reading->start_time > QUIET_SECONDS;
    if (reading->shows_progress)
        log_progress(files_done / reading->files->n, "tokenizing %s: %" PRId64 " tokens",
                     reading->files->items[MIN(reading->file, reading->files->n - 1)],
                     spool_size(&reading->documents->spool) / (int64_t)sizeof(int32_t));
}

static Status keep(void *context, Tokens *ids, bool is_last, double progress, Error *err)
{
    Reading *reading = context;
    Documents *documents = reading->documents;
    int32_t end = reading->encoding->end;
    if (is_last && end >= 0 && (!ids->n || ids->ids[ids->n - 1] != end))
        tokens_push(ids, end);
    for (int i = 0; i < ids->n; i++)
        if (ids->ids[i] >= documents->vocabulary)
            return bad_input(err,
                             "%s: the tokenizer does not fit its model: it gives the id %d, and "
                             "the vocabulary has %d",
                             reading->files->items[reading->file], ids->ids[i],
                             documents->vocabulary);
    TRY(spool_append(&documents->spool, ids->ids, (size_t)ids->n * sizeof *ids->ids, err));
    if (is_last) {
        RESERVE(documents->ends, documents->capacity, (size_t)documents->n + 1);
        documents->ends[documents->n++] = spool_size(&documents->spool) / (int64_t)sizeof *ids->ids;
    }
    show_progress(reading, reading->file + 0.999 * progress);
    return OK;
}

static Status read_text(const DataSource *source, const RowReader *reader, Text *out, Error *err)
{
    if (source->prompt_template)
        return prompt_template_fill(source->prompt_template, reader, out, err);
    const char *name = source->fields.text ? source->fields.text : "text";
    Field field = field_at(reader, name);
    if (!field.value)
        return field_missing(reader, name, "text", err);
    if (!json_is_string(field.value))
        return field_mistyped(reader, field, "a string", err);
    slice_append(out, field_text(field));
    return OK;
}

static Status encode_row(const Reading *reading, const RowReader *reader, Tokens *ids, Error *err)
{
    const Encoding *encoding = reading->encoding;
    Text text = {0};
    Status status = read_text(reading->source, reader, &text, err);
    if (status == OK && slice_trimmed(slice_of(&text)).length) {
        status = encoding->leads ? tokenizer_encode_prompt(encoding->tokenizer, &text, ids, err)
                                 : tokenizer_encode(encoding->tokenizer, &text, false, ids, err);
        status = row_reader_locate(reader, status, err);
    }
    text_free(&text);
    return status;
}

static Status skip_invalid(Reading *reading, const RowReader *reader, Status status, Error *err)
{
    if (status != BAD_INPUT || reading->encoding->on_invalid != INVALID_SKIP ||
        !row_reader_can_continue(reader))
        return status;
    if (!reading->n_invalid++)
        reading->first_invalid = *err;
    return OK;
}

static Status read_rows(Reading *reading, RowReader *reader, Error *err)
{
    while (reading->documents->n < reading->limit) {
        const json_t *row;
        Status status = row_reader_next(reader, &row, err);
        if (status == OK && !row)
            break;
        Tokens ids = {0};
        if (status == OK)
            status = encode_row(reading, reader, &ids, err);
        if (status)
            status = skip_invalid(reading, reader, status, err);
        else if (ids.n)
            status = keep(reading, &ids, true, row_reader_progress(reader), err);
        else
            reading->n_blank++;
        tokens_free(&ids);
        TRY(status);
    }
    return OK;
}

static Status read_file(Reading *reading, Error *err)
{
    const char *path = reading->files->items[reading->file];
    const DataSource *source = reading->source;
    if (is_read_as_one_text(path, &source->reading) && !source->prompt_template)
        return long_text_encode(path, reading->encoding->tokenizer, reading->encoding->leads,
                                (PieceSink){keep, reading}, err);
    RowReader *reader;
    TRY(row_reader_open(&reader, path, &source->reading, err));
    reading->n_blank = reading->n_invalid = 0;
    Status status = read_rows(reading, reader, err);
    row_reader_close(reader);
    TRY(status);
    if (reading->n_blank)
        log_warning("%s: rows dropped as they have no text: %" PRId64, path, reading->n_blank);
    if (reading->n_invalid)
        log_warning("%s: rows dropped as malformed: %" PRId64 "; the first is %s", path,
                    reading->n_invalid, reading->first_invalid.message);
    reading->documents->n_dropped += reading->n_blank + reading->n_invalid;
    return OK;
}

Status documents_from_text(Documents *out, const StringList *files, const DataSource *source,
                           const Encoding *encoding, int64_t limit, Error *err)
{
    *out = (Documents){.vocabulary = encoding->vocabulary};
    Reading reading = {out, files, source, encoding, limit, .start_time = clock_seconds()};
    for (; reading.file < files->n && out->n < limit; reading.file++)
        TRY(read_file(&reading, err));
    if (reading.shows_progress)
        show_progress(&reading, files->n);
    return OK;
}
