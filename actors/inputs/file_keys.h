/* Refuses a key that says how to read a kind of file, if it covers no file of that kind, and
 * warns of one that the sources' own settings leave unread. */
#pragma once

#include "actors/inputs/inputs.h"

Status check_file_keys(const RunInputs *in, const Config *config, Error *err);
/* The same for a command's --input, which may be NULL. `has_tokens` if it names Megatron's files.
 */
Status check_input_keys(const Config *config, const char *input, bool has_tokens, Error *err);
