/* The files of a Hugging Face model folder. */
#pragma once

#include "base/json.h"

#define WEIGHTS_FILE "model.safetensors"
#define WEIGHTS_INDEX "model.safetensors.index.json"
#define ADAPTER_CONFIG "adapter_config.json"
#define ADAPTER_WEIGHTS "adapter_model.safetensors"
#define OPTIMIZER_FOLDER "optimizer" /* In a checkpoint. */

/* Whether a name from outside can be joined to a folder or a URL without leaving it. */
bool is_plain_name(const char *name);
bool layout_has_tokenizer(const char *folder);
bool layout_is_adapter(const char *folder); /* A PEFT adapter, with no whole model beside it. */
/* Reads the folder's index as {shard: [its tensors]}; the caller owns *shards. */
Status layout_read_index(const char *folder, json_t **shards, Error *err);
/* If this file holds weights that cannot be loaded, what it is and what to do; else NULL. */
const char *layout_foreign_weights(const char *file);
/* If `files`, an array of names, has only such weights, replaces the message with that advice. */
void layout_explain_foreign_weights(const char *place, const json_t *files, Error *err);
/* BAD_INPUT for a folder that lacks `missing`, with advice if its weights are foreign. */
Status layout_refuse_folder(const char *folder, const char *missing, Error *err);
