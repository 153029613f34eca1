#include "engines/data/dataset.h"

#include <stdlib.h>

#include "base/files.h"
#include "base/memory.h"

void dataset_free(Dataset *dataset)
{
    for (int i = 0; i < dataset->n; i++)
        row_free(&dataset->rows[i]);
    free(dataset->rows);
    *dataset = (Dataset){0};
}

static Status keep(void *context, Row *row, Error *err UNUSED)
{
    Dataset *dataset = context;
    RESERVE(dataset->rows, dataset->capacity, (size_t)dataset->n + 1);
    dataset->rows[dataset->n++] = *row;
    return OK;
}

Status dataset_load(Dataset *out, const char *path, const DataOptions *options,
                    const Tokenizer *tokenizer, Error *err)
{
    *out = (Dataset){0};
    if (is_folder(path))
        return bad_input(
            err, "%s: a folder of data is not supported by this version; name one file", path);
    RowReader *reader;
    RowCounts counts = {0};
    TRY(row_reader_open(&reader, path, err));
    Status status = rows_load(reader, path, options, tokenizer, (RowSink){keep, out}, &counts, err);
    out->dropped = (int)counts.dropped;
    if (status)
        dataset_free(out);
    row_reader_close(reader);
    return status;
}

static Text copy_of(const Text *text)
{
    return text->data ? text_from(text->data, text->length) : (Text){0};
}

Status dataset_get(const Dataset *dataset, int index, Row *out, Error *err UNUSED)
{
    const Row *row = &dataset->rows[index];
    *out = (Row){row->is_chat,
                 copy_of(&row->prompt),
                 copy_of(&row->conversation),
                 copy_of(&row->label),
                 tokens_copy(&row->prompt_ids),
                 tokens_copy(&row->chosen),
                 tokens_copy(&row->rejected),
                 tokens_copy(&row->trained),
                 copy_of(&row->extra),
                 row->margin};
    return OK;
}
