/* Samples as users see them, in the run folder and from the commands. The caller owns the results.
 */
#pragma once

#include "base/json.h"
#include "protocol/batch.h"

json_t *json_from_tokens(const Tokens *tokens);
json_t *json_from_floats(const float *values, int n);
/* Adds prompt, response, their ids, logprobs and finish to `row`, and returns it. */
json_t *json_add_sample(json_t *row, const Sample *sample);
