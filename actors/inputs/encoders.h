/* What mlm and classify add to the reading of a run's inputs. Other algorithms pass through. */
#pragma once

#include "actors/inputs/inputs.h"

/* After the policy's shape and tokenizer are read, and before any data. */
Status encoder_inputs_begin(RunInputs *in, const Config *config, Error *err);
/* After data.train, whose labels give a classifier its outputs, and before the held-out rows. */
Status encoder_inputs_settle(RunInputs *in, const Config *config, Error *err);
