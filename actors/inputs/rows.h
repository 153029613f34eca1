/* The data of every run that reads no corpus: prompts, examples, pairs or labelled text. */
#pragma once

#include "actors/inputs/inputs.h"

/* Fills the data sets that the config asks for, and notes their longest rows. */
Status load_rows(RunInputs *in, const Config *config, Error *err);
