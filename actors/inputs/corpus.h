/* The data of pretrain, mlm and distill on plain text: windows of a corpus. */
#pragma once

#include "actors/inputs/inputs.h"

Status run_reads_corpus(const Config *config, bool *out, Error *err);
/* Fills in->train and in->eval. `max_length` is the most that the models take. */
Status corpus_inputs_load(RunInputs *in, const Config *config, int max_length, Error *err);
