/* Models and data sets from the Hugging Face Hub, kept in the cache that huggingface_hub uses. */
#pragma once

#include "engines/store/locate.h"

bool is_hub_name(const char *name); /* "model" or "owner/model". */
/* Downloads what is needed and missing, and gives the snapshot's folder. */
Status hub_fetch(const char *name, const char *revision, ModelNeed need, Path *folder, Error *err);
/* The same folder if the cache has all that is needed, without asking the Hub. */
bool hub_find_cached(const char *name, const char *revision, ModelNeed need, Path *folder);

/* Picks among the `names` of a data set's files, which are sorted. Its card, README.md, is in
 * `folder` if it has one. */
typedef Status HubChooser(const void *context, const char *folder, const StringList *names,
                          StringList *chosen, Error *err);
/* Downloads the chosen files that are missing. Free *chosen even after a failure. */
Status hub_fetch_data(const char *name, const char *revision, HubChooser *choose,
                      const void *context, Path *folder, StringList *chosen, Error *err);
