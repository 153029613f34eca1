/* An actor's worker fetches a file, or some of a version of the weights, from its run. */
#pragma once

#include "actors/roles/line.h"

/* Gets the pieces in order, each once. */
typedef Status DownloadSink(void *context, int64_t offset, const Text *bytes, Error *err);

typedef struct {
    const char *name; /* As the shelf names a file; NULL for the weights of `version`. */
    int64_t version;
    int part;             /* The rank of the policy that has published them. */
    int64_t start, bytes; /* The offsets to begin and to end at. */
    DownloadSink *sink;
    void *context;
    bool cut_off; /* Set if it failed for silence or for a newer request, and may work later. */
} Download;

Status download_run(Line *line, Download *download, Error *err);
