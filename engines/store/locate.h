/* From what a user calls a model to a folder on disk. */
#pragma once

#include "base/files.h"

/* Each level includes those before it. */
typedef enum { NEED_TOKENIZER, NEED_CONFIG, NEED_WEIGHTS } ModelNeed;

/* `name` is a Hugging Face folder, a run folder (its model/) or a Hub name, which is downloaded
 * into the standard cache. `revision` may be NULL. */
Status model_locate(const char *name, const char *revision, ModelNeed need, Path *folder,
                    Error *err);
