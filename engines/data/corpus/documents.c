#include "engines/data/corpus/documents.h"

#include <stdlib.h>

#include "base/memory.h"

enum { IDS_AT_ONCE = 4096, MAX_WHOLE_TOKENS = 1 << 26 };

Status documents_map(Documents *out, const char *prefix, int vocabulary, int64_t limit,
                     int64_t n_checked, Error *err)
{
    *out = (Documents){.vocabulary = vocabulary};
    TRY(token_file_open(&out->file, prefix, err));
    out->n = MIN(out->file.n_documents, limit);
    int64_t end = MIN(n_checked, documents_start(out, out->n));
    int32_t ids[IDS_AT_ONCE];
    for (int64_t at = 0; at < end; at += IDS_AT_ONCE)
        TRY(token_file_read(&out->file, at, (int)MIN(IDS_AT_ONCE, end - at), vocabulary, ids, err));
    return OK;
}

void documents_free(Documents *documents)
{
    token_file_close(&documents->file);
    spool_free(&documents->spool);
    free(documents->ends);
    *documents = (Documents){0};
}

int64_t documents_start(const Documents *documents, int64_t document)
{
    if (documents->file.prefix)
        return token_file_start(&documents->file, document);
    return document ? documents->ends[document - 1] : 0;
}

/* A run of tokens may lie partly on disk and partly in memory. */
static Status read_spooled(const Spool *spool, int64_t first, int n, int32_t *out, Error *err)
{
    const int64_t size = sizeof *out;
    int64_t n_stored = MIN(MAX(spool->n_stored / size - first, 0), n);
    if (n_stored)
        TRY(spool_read(spool, first * size, out, (size_t)(n_stored * size), err));
    if (n_stored == n)
        return OK;
    return spool_read(spool, (first + n_stored) * size, out + n_stored,
                      (size_t)((n - n_stored) * size), err);
}

Status documents_read(const Documents *documents, int64_t first, int n, Tokens *out, Error *err)
{
    if (!n)
        return OK;
    RESERVE(out->ids, out->capacity, (size_t)out->n + (size_t)n);
    int32_t *ids = out->ids + out->n;
    TRY(documents->file.prefix
            ? token_file_read(&documents->file, first, n, documents->vocabulary, ids, err)
            : read_spooled(&documents->spool, first, n, ids, err));
    out->n += n;
    return OK;
}

Status documents_get(const Documents *documents, int64_t document, Tokens *out, Error *err)
{
    int64_t first = documents_start(documents, document);
    int64_t n = documents_start(documents, document + 1) - first;
    if (n > MAX_WHOLE_TOKENS)
        return bad_input(err, "a document has more than the limit of %d tokens", MAX_WHOLE_TOKENS);
    return documents_read(documents, first, (int)n, out, err);
}
