/* Models from the Hugging Face Hub, kept in the cache that huggingface_hub uses. */
#pragma once

#include "engines/store/locate.h"

bool is_hub_name(const char *name); /* "model" or "owner/model". */
/* Downloads what is needed and missing, and gives the snapshot's folder. */
Status hub_fetch(const char *name, const char *revision, ModelNeed need, Path *folder, Error *err);
