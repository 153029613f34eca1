/* Documents of tokens, laid end to end: a Megatron file's, or those made from text. */
#pragma once

#include "engines/data/corpus/token_file.h"
#include "engines/data/source.h"
#include "engines/data/spool.h"

/* How text becomes ids, and what ids may be. */
typedef struct {
    const Tokenizer *tokenizer;
    int vocabulary;
    bool leads;  /* A text gets the tokenizer's leading tokens, */
    int32_t end; /* and this after it, unless it is -1. */
    OnInvalid on_invalid;
} Encoding;

/* {0} is empty. */
typedef struct {
    int64_t n;
    int64_t n_dropped; /* Rows that gave none. */
    int vocabulary;
    TokenFile file; /* If that has no prefix, the tokens wait in the spool. */
    Spool spool;
    int64_t *ends;
    size_t capacity;
} Documents;

/* Both take at most `limit` documents. Free *out even after a failure. */
/* Checks the first `n_checked` ids at once, and others when they are read. */
Status documents_map(Documents *out, const char *prefix, int vocabulary, int64_t limit,
                     int64_t n_checked, Error *err);
Status documents_from_text(Documents *out, const StringList *files, const DataSource *source,
                           const Encoding *encoding, int64_t limit, Error *err);
void documents_free(Documents *documents);

/* The place of a document's first token among all; for document n, their number. */
int64_t documents_start(const Documents *documents, int64_t document);
/* These two append. */
Status documents_get(const Documents *documents, int64_t document, Tokens *out, Error *err);
Status documents_read(const Documents *documents, int64_t first, int n, Tokens *out, Error *err);
