/* A folder on a guest's host with the same files as a place in the run's catalogue. */
#pragma once

#include "actors/roles/line.h"
#include "base/files.h"
#include "base/json.h"

typedef struct {
    Line *line;
    const json_t *catalogue; /* From the wire, so nothing in it is trusted to be well formed. */
    const char *place;
    const char *own; /* The user's copy, which must be the same; or NULL. */
    bool needs_weights;
    bool cut_off; /* Set as download_run does. */
} Provision;

/* Each file is the user's, or else the one at the run's own path, or else fetched. Unless the run's
 * folder serves as it is, *folder is one of links in the cache, so that no file is read which the
 * run lacks, and an adapter finds its base. */
Status provide_folder(Provision *provision, Path *folder, Error *err);
