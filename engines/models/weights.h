/* Between a model's allocated weights and Hugging Face folders. */
#pragma once

#include "engines/models/model.h"

/* Every tensor in the files must be accounted for, and every value finite. */
Status weights_load(Model *model, const char *folder, Error *err);
void weights_randomize(Model *model, uint64_t seed);
/* Those two leave a new head as zeros; this draws it, if it is to be random. */
void weights_start_head(Model *model, uint64_t seed);

/* Writes weights and config to `folder`, with the tokenizer of `source`, the folder that the model
 * came from. `folder` appears whole or not at all. */
Status weights_export(const Model *model, const char *source, const char *folder, Error *err);
