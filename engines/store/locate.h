/* From what a user calls a model to a folder on disk. */
#pragma once

#include <stdint.h>

#include "base/files.h"

/* Each level includes those before it. */
typedef enum { NEED_TOKENIZER, NEED_CONFIG, NEED_WEIGHTS } ModelNeed;

/* `name` is a Hugging Face folder, a PEFT adapter, a run folder (its model/), a checkpoint (its
 * policy/) or a Hub name, which is downloaded into the standard cache, as is an adapter's base.
 * `revision` may be NULL. */
Status model_locate(const char *name, const char *revision, ModelNeed need, Path *folder,
                    Error *err);
/* The same for an adapter alone; a run folder stands for its adapter/. */
Status adapter_locate(const char *name, Path *folder, Error *err);
/* A checkpoint, or a run folder's newest good one, verified. Changes nothing on disk. */
Status checkpoint_locate(const char *name, Path *folder, int64_t *step, Error *err);
/* Refuses a model that is the adapter's base with an adapter in it already, as a LoRA run's is. */
Status adapter_check_model(const char *adapter, const char *model, Error *err);

/* These take a folder that was located. An adapter's config and weights are its base's, and so is
 * its tokenizer unless it has one. */
Status model_base_folder(const char *folder, Path *base, Error *err);
Path model_tokenizer_folder(const char *folder);
