/* Finds each role's model, reads its shape, and checks that it suits the policy. */
#pragma once

#include "actors/inputs/inputs.h"

/* Also loads the policy's tokenizer. */
Status find_models(RunInputs *in, const Config *config, const Algorithm *algorithm, ModelNeed need,
                   Error *err);
int length_limit(const RunInputs *in,
                 const Config *config); /* What the config and all models allow. */
Teaching teaching_of(const RunInputs *in, const Config *config); /* In distillation. */
