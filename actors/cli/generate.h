/* What `troupe generate` and `troupe chat` share. */
#pragma once

#include "actors/cli/local_model.h"
#include "engines/generate/generator.h"

/* Checks the sampling keys, and loads the tokenizer with its chat template. */
Status generation_prepare(LocalModel *local, Error *err);
/* Loads the weights. `max_length` is of prompt plus reply. */
Status generation_start(LocalModel *local, int max_length, Generator **out, Error *err);
/* Follows the key add_bos. */
void generation_settle_bos(const LocalModel *local, Tokens *prompt);
/* Keys the random numbers of the command's reply with this number. */
uint64_t generation_key(const LocalModel *local, int64_t index);
