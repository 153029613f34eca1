/* Every file that a run reads, by its content:
 *
 *   {PLACE: {"folder": absolute path, "files": {relative name: {"bytes": n, "digest": hex}}}}
 *
 * The places of models are policy.model, reference.model, critic.model, reward.model.N,
 * ROLE.lora.adapter and reward.lora.adapter.N, where N is the source's index, and PLACE.base if the
 * model is an adapter. They hold only what loading reads. The others are data.train.N, data.eval.N,
 * data.lm.N, data.chat_template, reward.python.N and reward.command.N.
 *
 * A pipe cannot be read again, and a source that max_rows cuts short may be vast. Such a place has
 * no files, but "rows": {"count": n, "digest": hex} of what the run took, and the source's "name".
 */
#pragma once

#include "actors/inputs/inputs.h"
#include "base/json.h"

/* The caller owns *out, which is NULL after a failure. */
Status catalogue_create(json_t **out, const RunInputs *inputs, const Config *config, Error *err);
