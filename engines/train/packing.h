/* Lays a micro-batch's samples out as rows, spans and outputs. */
#pragma once

#include "engines/train/micro_batch.h"

/* Whether a sample from `first` on uses the rows of its predecessor's prompt. */
bool shares_prompt(const Model *model, const Sample *first, const Sample *sample);
void pack_samples(MicroBatches *micro); /* The current ones. */
