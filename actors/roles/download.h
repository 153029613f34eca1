/* A guest's worker fetches a file, or a version of the weights, from its run. */
#pragma once

#include "actors/roles/line.h"

/* Gets the pieces in order, each once. */
typedef Status PieceSink(void *context, int64_t offset, const Text *bytes, Error *err);

typedef struct {
    const char *name; /* As the shelf names a file; NULL for the weights of `version`. */
    int64_t version;
    int64_t start, bytes; /* The offset to begin at, and the size of the whole. */
    PieceSink *sink;
    void *context;
    bool cut_off; /* Set if it failed for silence or for a newer request, and may work later. */
} Download;

Status download_run(Line *line, Download *download, Error *err);
