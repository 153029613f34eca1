#include "engines/data/dataset.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/memory.h"
#include "engines/data/apportion.h"
#include "engines/data/corpus/token_pairs.h"
#include "engines/store/listing.h"

enum { MAX_ROWS = 2000000000, ROWS_PER_REPORT = 1024, QUIET_SECONDS = 3 };

/* A stored row is these numbers, then the bytes of each text and list. */
enum { N_TEXTS = 4, N_LISTS = 4 };
#define TEXTS_OF(row)                                                      \
    {                                                                      \
        &(row)->prompt, &(row)->conversation, &(row)->label, &(row)->extra \
    }
#define LISTS_OF(row)                                                         \
    {                                                                         \
        &(row)->prompt_ids, &(row)->chosen, &(row)->rejected, &(row)->trained \
    }
typedef struct {
    double margin;
    int32_t text_lengths[N_TEXTS]; /* -1 for no text at all. */
    int32_t list_lengths[N_LISTS];
    int32_t is_chat, has_messages, label_is_json, second_segment, n_bytes;
} RowHeader;

/* One source as it is read. */
typedef struct {
    Dataset *dataset;
    const DataRequest *request;
    DataPart *part;
    RowReader *reader;
    int file;
    int64_t n_seen; /* Rows of every share. */
    double start_time;
    bool shows_progress;
    Text record;
} Reading;

static void pack(const Row *row, Text *out)
{
    const Text *texts[] = TEXTS_OF(row);
    const Tokens *lists[] = LISTS_OF(row);
    RowHeader header = {.margin = row->margin,
                        .is_chat = row->is_chat,
                        .has_messages = row->has_messages,
                        .label_is_json = row->label_is_json,
                        .second_segment = row->second_segment};
    text_truncate(out, 0);
    text_append(out, (const char *)&header, sizeof header);
    for (int i = 0; i < N_LISTS; i++) {
        header.list_lengths[i] = lists[i]->n;
        text_append(out, (const char *)lists[i]->ids, (size_t)lists[i]->n * sizeof(int32_t));
    }
    for (int i = 0; i < N_TEXTS; i++) {
        header.text_lengths[i] = texts[i]->data ? (int32_t)texts[i]->length : -1;
        text_append(out, texts[i]->data, texts[i]->length);
    }
    header.n_bytes = (int32_t)(out->length - sizeof header);
    memcpy(out->data, &header, sizeof header);
}

static void unpack(const RowHeader *header, const int32_t *body, Row *row)
{
    *row = (Row){.is_chat = header->is_chat,
                 .has_messages = header->has_messages,
                 .label_is_json = header->label_is_json,
                 .margin = header->margin,
                 .second_segment = header->second_segment};
    Text *texts[] = TEXTS_OF(row);
    Tokens *lists[] = LISTS_OF(row);
    for (int i = 0; i < N_LISTS; body += header->list_lengths[i++])
        tokens_append(lists[i], body, header->list_lengths[i]);
    const char *bytes = (const char *)body;
    for (int i = 0; i < N_TEXTS; bytes += texts[i++]->length)
        if (header->text_lengths[i] >= 0)
            *texts[i] = text_from(bytes, (size_t)header->text_lengths[i]);
}

Status dataset_get(const Dataset *dataset, int index, Row *out, Error *err)
{
    if (dataset->maker.state)
        return dataset->maker.get(dataset->maker.state, index, out, err);
    RowHeader header;
    int64_t offset = dataset->offsets[index];
    *out = (Row){0};
    TRY(spool_read(&dataset->spool, offset, &header, sizeof header, err));
    void *body = alloc_zeroed((size_t)header.n_bytes, 1);
    Status status = spool_read(&dataset->spool, offset + (int64_t)sizeof header, body,
                               (size_t)header.n_bytes, err);
    if (status == OK)
        unpack(&header, body, out);
    free(body);
    return status;
}

static void show_progress(Reading *reading, double files_done)
{
    const DataPart *part = reading->part;
    reading->shows_progress |= clock_seconds() - reading->start_time > QUIET_SECONDS;
    if (reading->shows_progress)
        log_progress(files_done / part->files.n, "reading %s: %d rows", part->name, part->n);
}

static Status store(Reading *reading, const Row *row, Error *err)
{
    Dataset *dataset = reading->dataset;
    const DataRequest *request = reading->request;
    if (request->inspect)
        TRY(request->inspect(request->context, row, err));
    if (dataset->n == MAX_ROWS)
        return bad_input(err, "more than the limit of %d rows", MAX_ROWS);
    pack(row, &reading->record);
    if (reading->record.length > INT32_MAX)
        return bad_input(err, "the row comes to more than the limit of 2 GiB");
    RESERVE(dataset->offsets, dataset->capacity, (size_t)dataset->n + 1);
    dataset->offsets[dataset->n++] = spool_size(&dataset->spool);
    if (++reading->part->n % ROWS_PER_REPORT == 0 && reading->reader)
        show_progress(reading, reading->file + 0.999 * row_reader_progress(reading->reader));
    return spool_append(&dataset->spool, reading->record.data, reading->record.length, err);
}

static Status keep(void *context, Row *row, Error *err)
{
    Reading *reading = context;
    Status status = store(reading, row, err);
    row_free(row);
    return reading->reader ? row_reader_locate(reading->reader, status, err) : status;
}

static bool is_wanted(void *context)
{
    Reading *reading = context;
    return holdout_share(&reading->request->holdout, reading->n_seen++) == reading->request->share;
}

static int rows_allowed(const DataRequest *request, const DataSource *source)
{
    int own = source->max_rows ? source->max_rows : INT32_MAX;
    return request->options.max_rows ? MIN(own, request->options.max_rows) : own;
}

static Status read_file(Reading *reading, const DataSource *source, Error *err)
{
    const DataRequest *request = reading->request;
    DataPart *part = reading->part;
    const char *path = part->files.items[reading->file];
    DataOptions options = request->options;
    options.fields = source->fields;
    options.format.prompt_template = source->prompt_template;
    options.max_rows = rows_allowed(request, source) - part->n;
    TRY(row_reader_open(&reading->reader, path, &source->reading, err));
    row_reader_filter(reading->reader, is_wanted, reading);
    RowCounts counts = {0};
    int64_t n_before = reading->n_seen;
    Status status = rows_load(reading->reader, path, &options, request->tokenizer,
                              (RowSink){keep, reading}, &counts, err);
    /* One file of several, or one share of a file, may have nothing to give. */
    bool may_be_empty = part->files.n > 1 || (counts.read == 0 && reading->n_seen > n_before);
    if (status == BAD_INPUT && may_be_empty && row_reader_has_ended(reading->reader)) {
        if (counts.read)
            log_warning("%s", err->message);
        status = OK;
    }
    row_reader_close(reading->reader);
    part->counts.read += counts.read;
    part->counts.dropped += counts.dropped;
    return status;
}

static Status read_part(Dataset *dataset, const DataRequest *request, int index, Error *err)
{
    const DataSource *source = &request->sources->items[index];
    DataPart *part = &dataset->parts[index];
    Reading reading = {dataset, request, part, .start_time = clock_seconds()};
    Status status = OK;
    part->first = dataset->n;
    if (source->chosen) { /* Its four files are read together. */
        DataOptions options = request->options;
        options.max_rows = rows_allowed(request, source);
        status = token_pairs_load(source, &options, request->tokenizer, is_wanted,
                                  (RowSink){keep, &reading}, &part->counts, err);
        status = sources_blame(request->sources, index, status, err);
        reading.file = part->files.n;
    }
    for (; !status && reading.file < part->files.n && part->n < rows_allowed(request, source);
         reading.file++)
        status = read_file(&reading, source, err);
    text_free(&reading.record);
    TRY(status);
    if (reading.shows_progress)
        show_progress(&reading, part->files.n);
    dataset->counts.read += part->counts.read;
    dataset->counts.dropped += part->counts.dropped;
    bool is_too_small = part->counts.read == 0 && reading.n_seen > 0;
    if (part->n || (is_too_small && request->share == SHARE_EVAL))
        return OK;
    return bad_input(err, "%s: %s", part->name,
                     is_too_small ? "data.split leaves no row to train on" : "no rows are left");
}

/* Keeps `limit` rows, the first of each part. */
static void trim(Dataset *dataset, int limit)
{
    Claim *claims = NEW(Claim, dataset->n_parts);
    for (int i = 0; i < dataset->n_parts; i++) {
        const DataPart *part = &dataset->parts[i];
        claims[i] = (Claim){part->weight > 0 ? part->weight : part->n, part->n};
    }
    apportion(claims, dataset->n_parts, limit);
    dataset->n = 0;
    for (int i = 0; i < dataset->n_parts; i++) {
        DataPart *part = &dataset->parts[i];
        memmove(dataset->offsets + dataset->n, dataset->offsets + part->first,
                (size_t)claims[i].granted * sizeof *dataset->offsets);
        part->first = dataset->n;
        part->n = claims[i].granted;
        dataset->n += claims[i].granted;
    }
    free(claims);
}

/* A second reading would find a pipe empty, or wait on it for ever. */
static Status refuse_pipes(const StringList *files, Error *err)
{
    for (int i = 0; i < files->n; i++) {
        struct stat info;
        const char *path = files->items[i];
        if (string_is(path, "-") || (stat(path, &info) == 0 && !S_ISREG(info.st_mode)))
            return bad_input(err,
                             "%s can be read only once, and data.split and eval.answers read "
                             "their rows again; save them to a file",
                             string_is(path, "-") ? "standard input" : path);
    }
    return OK;
}

static Status locate_parts(Dataset *dataset, const DataRequest *request, Error *err)
{
    const DataSources *sources = request->sources;
    dataset->parts = NEW(DataPart, sources->n);
    dataset->n_parts = sources->n;
    for (int i = 0; i < sources->n; i++) {
        const DataSource *source = &sources->items[i];
        DataPart *part = &dataset->parts[i];
        part->name = source_name(source);
        part->weight = sources_weight(sources, i);
        const StringList *known = request->located ? &request->located->parts[i].files : NULL;
        for (int k = 0; known && k < known->n; k++)
            names_add(&part->files, known->items[k]);
        if (!known)
            TRY(sources_blame(sources, i,
                              source_locate(source, request->for_eval, &part->files, err), err));
        if (known || request->holdout.sizes[SHARE_EVAL])
            TRY(refuse_pipes(&part->files, err));
    }
    return OK;
}

Status dataset_load(Dataset *out, const DataRequest *request, Error *err)
{
    *out = (Dataset){0};
    TRY(locate_parts(out, request, err));
    for (int i = 0; i < out->n_parts; i++)
        TRY(read_part(out, request, i, err));
    if (out->n == 0)
        return bad_input(
            err,
            "the data has too few rows for data.split to hold one out; raise its second share");
    if (request->options.max_rows && out->n > request->options.max_rows)
        trim(out, request->options.max_rows);
    return OK;
}

size_t dataset_memory(const Dataset *dataset)
{
    if (dataset->maker.state)
        return 0;
    return dataset->spool.recent.length +
           (size_t)dataset->n * (sizeof *dataset->offsets + sizeof(int));
}

void dataset_free(Dataset *dataset)
{
    for (int i = 0; i < dataset->n_parts; i++) {
        free(dataset->parts[i].name);
        string_list_free(&dataset->parts[i].files);
    }
    free(dataset->parts);
    free(dataset->offsets);
    free(dataset->row_tokens);
    spool_free(&dataset->spool);
    *dataset = (Dataset){0};
}
