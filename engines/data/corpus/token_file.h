/* Megatron's indexed data sets: PREFIX.bin holds token ids, and PREFIX.idx says where each sequence
 * and document is. Both are mapped, so memory holds only what is being read. */
#pragma once

#include <stdint.h>

#include "base/text.h"

static const char MAPPED_INDEX_MAGIC[9] = "MMIDIDX\0";
typedef enum {
    IDS_U8 = 1,
    IDS_I8 = 2,
    IDS_I16 = 3,
    IDS_I32 = 4,
    IDS_I64 = 5,
    IDS_U16 = 8
} IdType; /* The index's own codes. */

typedef struct {
    const char *bytes;
    size_t size;
} Mapping;

/* {0} is closed. */
typedef struct {
    char *prefix;
    Mapping index, ids;
    IdType type;
    int64_t n_sequences, n_documents, n_tokens;
    const char *offsets, *boundaries; /* In the index: 64 bits each, and not aligned. */
    bool has_sentences;               /* Else each document is one sequence. */
    int offset_unit;                  /* How many of an offset's units make a token. */
} TokenFile;

/* Checks the whole index against both files' sizes. Close *out even after a failure. */
Status token_file_open(TokenFile *out, const char *prefix, Error *err);
void token_file_close(TokenFile *file);

/* The place of the document's first token among all; n_tokens for document n_documents. */
int64_t token_file_start(const TokenFile *file, int64_t document);
/* Fails on an id that the vocabulary lacks. */
Status token_file_read(const TokenFile *file, int64_t first, int n, int vocabulary, int32_t *out,
                       Error *err);
