#include "engines/data/corpus/corpus.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "engines/data/corpus/prefixes.h"
#include "engines/store/listing.h"

/* Ids of a source that are checked before the run, which is enough to find a wrong tokenizer. */
enum { CHECKED_IDS = 1 << 24 };

static Status map_shards(CorpusSource *out, const DataSource *source, const Prefixes *prefixes,
                         int vocabulary, Error *err)
{
    int n = prefixes->names.n;
    if (prefixes->weights && source->max_rows)
        return bad_input(err, "%s is a blend, to which `max_rows` does not apply", out->name);
    if (prefixes->weights)
        names_add(&out->files, source->path);
    out->shards = NEW(Shard, n);
    int64_t left = source->max_rows ? source->max_rows : INT64_MAX;
    for (int i = 0; i < n && left; i++) {
        const char *prefix = prefixes->names.items[i];
        Shard *shard = &out->shards[out->n_shards++];
        shard->weight = prefixes->weights ? prefixes->weights[i] : 0;
        TRY(documents_map(&shard->documents, prefix, vocabulary, left, CHECKED_IDS / n, err));
        left -= shard->documents.n;
        token_files_add(&out->files, prefix);
    }
    return OK;
}

static Status tokenize(CorpusSource *out, const DataSource *source, bool for_eval,
                       const Encoding *encoding, Error *err)
{
    TRY(source_locate(source, for_eval, &out->files, err));
    out->shards = NEW(Shard, out->n_shards = 1);
    return documents_from_text(&out->shards->documents, &out->files, source, encoding,
                               source->max_rows ? source->max_rows : INT64_MAX, err);
}

static Status open_source(CorpusSource *out, const DataSource *source, bool for_eval,
                          const Encoding *encoding, Error *err)
{
    out->name = source_name(source);
    if (source->chosen || source->rejected)
        return bad_input(err, "%s: `chosen` and `rejected` are for dpo and reward_model",
                         out->name);
    Prefixes prefixes;
    Status status = prefixes_find(&prefixes, source, for_eval, err);
    if (status == OK)
        status = prefixes.names.n ? map_shards(out, source, &prefixes, encoding->vocabulary, err)
                                  : tokenize(out, source, for_eval, encoding, err);
    prefixes_free(&prefixes);
    return status;
}

Status corpus_open(Corpus *out, const DataSources *sources, bool for_eval, const Encoding *encoding,
                   Error *err)
{
    *out = (Corpus){NEW(CorpusSource, sources->n), sources->n};
    for (int i = 0; i < sources->n; i++) {
        const DataSource *source = &sources->items[i];
        out->sources[i].weight = sources_weight(sources, i);
        Status status = open_source(&out->sources[i], source, for_eval, encoding, err);
        TRY(sources_blame(sources, i, status, err));
    }
    return OK;
}

void corpus_free(Corpus *corpus)
{
    for (CorpusSource *source = corpus->sources; corpus->n--; source++) {
        for (int i = 0; i < source->n_shards; i++)
            documents_free(&source->shards[i].documents);
        free(source->shards);
        free(source->name);
        string_list_free(&source->files);
    }
    free(corpus->sources);
    *corpus = (Corpus){0};
}

/* Whoever goes on to read the file reports what is wrong with it. */
static bool starts_with_text(const char *path, const ReadOptions *reading)
{
    static const char *const OTHERS[] = {"messages",    "conversations", "prompt",
                                         "instruction", "question",      NULL};
    struct stat info;
    if (file_format_chosen(reading->format, path) == FILE_TEXT)
        return true;
    RowReader *reader;
    Error ignored;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode) ||
        row_reader_open(&reader, path, reading, &ignored))
        return false;
    const json_t *row;
    bool is_text = row_reader_next(reader, &row, &ignored) == OK && row &&
                   json_is_string(row_reader_field(reader, "text")) &&
                   !field_is_set(field_find(reader, NULL, OTHERS));
    row_reader_close(reader);
    return is_text;
}

Status source_is_corpus(const DataSource *source, bool for_eval, bool *out, Error *err)
{
    Prefixes prefixes;
    Status status = prefixes_find(&prefixes, source, for_eval, err);
    const FieldNames *fields = &source->fields;
    *out = prefixes.names.n || fields->text;
    prefixes_free(&prefixes);
    if (status || *out || source->prompt_template || fields->prompt || fields->completion ||
        fields->messages)
        return status;
    StringList files = {0};
    status = source_locate(source, for_eval, &files, err);
    *out = status == OK && files.n && starts_with_text(files.items[0], &source->reading);
    string_list_free(&files);
    return status;
}
