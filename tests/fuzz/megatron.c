/* A data set's index and ids. A "pattern" is repeated to give as many ids as the index asks for. */
#include "base/memory.h"
#include "engines/data/corpus/documents.h"
#include "tests/fuzz/bundle.h"
#include "tests/fuzz/targets.h"

enum { VOCABULARY = 30000, MAX_TOKENS = 4096 };

static void put_fitting_ids(const char *prefix, Slice pattern)
{
    static const size_t widths[] = {
        [IDS_U8] = 1, [IDS_I8] = 1, [IDS_I16] = 2, [IDS_U16] = 2, [IDS_I32] = 4, [IDS_I64] = 8};
    Error err;
    TokenFile file;
    token_file_open(&file, prefix, &err);
    size_t size = (size_t)MIN(MAX(file.n_tokens, 0), MAX_TOKENS) * widths[file.type];
    token_file_close(&file);
    Text ids = text_from("", 0);
    while (ids.length < size)
        slice_append(&ids, pattern);
    scratch_put("data.bin", (Slice){ids.data, size});
    text_free(&ids);
}

static void read_documents(const Documents *documents)
{
    Error err;
    Tokens ids = {0};
    Status status = OK;
    for (int64_t i = 0; status == OK && i < documents->n; i++) {
        assert(documents_start(documents, i) == ids.n);
        status = documents_get(documents, i, &ids, &err);
    }
    assert(status || ids.n == documents->file.n_tokens);
    for (int i = 0; status == OK && i < ids.n; i++)
        assert(ids.ids[i] >= 0 && ids.ids[i] < VOCABULARY);
    tokens_free(&ids);
}

void fuzz_megatron(Slice input)
{
    static const char *const names[] = {"data.idx", "data.bin", NULL};
    scratch_unpack(input, names);
    Path prefix = scratch_path("data");
    Slice pattern = bundle_find(input, "pattern");
    if (pattern.length)
        put_fitting_ids(prefix.text, pattern);
    Error err;
    Documents documents;
    if (documents_map(&documents, prefix.text, VOCABULARY, INT64_MAX, 1, &err) == OK)
        read_documents(&documents);
    documents_free(&documents);
}
