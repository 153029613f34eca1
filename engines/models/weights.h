/* Between a model's allocated weights and Hugging Face folders. Every rank makes the same calls. */
#pragma once

#include "engines/models/model.h"

static inline bool param_is_stored(const Model *model, const Param *param)
{
    HeadStart start = model->shape.new_head;
    bool is_new_head =
        (start == HEAD_OF_ZEROS || start == HEAD_RANDOM) && &param->var == model->head.weight;
    return !param->is_factor && !param->is_new && !is_new_head;
}

static inline bool param_is_filled(const Model *model, const Param *param)
{
    return param->frozen && model->base_is_filled;
}

/* Every tensor in the files must be accounted for, and every value finite. An adapter's folder
 * gives its base with the adapter merged in. */
Status weights_load(Model *model, const char *folder, Error *err);
/* For a model that has no weights yet, will load `folder`, and trains at most an adapter. If those
 * are bf16 and the device widens such, freezes it with a base of that type: half the memory. */
void weights_keep_stored_type(Model *model, const char *folder);
void weights_randomize(Model *model, uint64_t seed);
/* Those two leave a new head and other new parameters as zeros; this draws those that are to be
 * random. */
void weights_start_head(Model *model, uint64_t seed);

/* Writes weights and config to `folder`, with the tokenizer of `source`, the folder that the model
 * came from. `folder` appears whole or not at all. An adapter is merged in. */
Status weights_export(const Model *model, const char *source, const char *folder, Error *err);
/* The same for the adapter alone, in PEFT's format. `revision`, of its base, may be NULL. */
Status weights_export_adapter(const Model *model, const char *source, const char *base_name,
                              const char *revision, const char *folder, Error *err);

/* The parts of those two, for checkpoints. */
typedef struct {
    const char *source;
    bool adapter_only;
    const char *base_name, *revision; /* Of the adapter. */
    DType dtype;
    bool unsynced;               /* Leaves it to the caller to flush to disk. */
    bool only_finite;            /* Fails if a value is not. */
    const struct Supply *supply; /* NULL if the model holds its values; see streaming.h. */
} ExportSettings;

/* Writes into a folder that exists. */
Status weights_write_folder(const Model *model, const ExportSettings *settings, const char *folder,
                            Error *err);
Status weights_write_file(const Model *model, const ExportSettings *settings, Path path,
                          Error *err);
/* Reads all that is not frozen from such a file, which must hold just that. Takes any value, and
 * does not round the master. */
Status weights_read_file(const Model *model, const char *path, Error *err);
