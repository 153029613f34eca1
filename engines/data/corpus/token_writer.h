/* Writes PREFIX.bin and PREFIX.idx as Megatron does. Memory holds 12 bytes for each document. */
#pragma once

#include "base/text.h"
#include "base/tokens.h"

typedef struct TokenWriter TokenWriter;

/* The vocabulary's size decides that of an id. Destroy *out even after a failure. */
Status token_writer_create(TokenWriter **out, const char *prefix, int vocabulary, Error *err);
/* Adds a sequence to the current document. */
Status token_writer_add(TokenWriter *writer, const Tokens *ids, bool ends_document, Error *err);
/* Only now do the files get their names. */
Status token_writer_finish(TokenWriter *writer, int64_t *n_documents, int64_t *n_tokens,
                           Error *err);
void token_writer_destroy(TokenWriter *writer); /* Removes what is unfinished. Accepts NULL. */
