/* The documents of a list of sources. */
#pragma once

#include "engines/data/corpus/documents.h"

/* One Megatron file, or all the text of one source. */
typedef struct {
    Documents documents;
    double weight; /* Within its source; 0 if it goes by size. */
} Shard;

typedef struct {
    char *name;
    StringList files;
    double weight; /* 0 in every source, or in none. */
    Shard *shards;
    int n_shards;
} CorpusSource;

/* {0} is empty. */
typedef struct {
    CorpusSource *sources;
    int n;
} Corpus;

/* Maps Megatron files, and tokenizes text. Free *out even after a failure. */
Status corpus_open(Corpus *out, const DataSources *sources, bool for_eval, const Encoding *encoding,
                   Error *err);
void corpus_free(Corpus *corpus);

/* Whether the source holds tokens or plain texts, and not prompts or conversations. Goes by the
 * first row, or for a pipe by its format and fields. */
Status source_is_corpus(const DataSource *source, bool for_eval, bool *out, Error *err);
