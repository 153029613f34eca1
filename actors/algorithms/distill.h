/* What distillation asks of its two models. */
#pragma once

#include "actors/scheduler/inputs.h"

extern const Algorithm distill;

/* Needs both shapes and the tokenizer, which they are known to share. */
Status distill_check_teacher(const RunInputs *in, const Config *config, Error *err);
