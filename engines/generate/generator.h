/* Draws replies. A reply depends only on the weights, its prompt, its key and the settings. */
#pragma once

#include "engines/models/model.h"
#include "engines/text/tokenizer.h"
#include "protocol/batch.h"

typedef struct {
    int max_sequences;
    int max_length;                       /* Of prompt plus reply. */
    int micro_batch_tokens, cache_tokens; /* 0: the default. */
    int num_beams; /* The most that will be asked for. Sequences and cache grow to one search. */
} GeneratorLimits;

typedef struct Generator Generator;

/* Takes all the memory that it will need. Model and tokenizer must outlive it. */
Status generator_create(Generator **out, const Model *model, const Tokenizer *tokenizer,
                        GeneratorLimits limits, Error *err);
void generator_destroy(Generator *generator); /* Accepts NULL. */
double generator_flops(const Generator *generator);

/* From now on, unless it is NULL, `watcher` sees each sample as its reply ends. */
typedef void ReplyWatcher(void *context, const Sample *sample);
void generator_watch(Generator *generator, ReplyWatcher *watcher, void *context);

/* Refuses settings that this model cannot follow. */
Status sampling_check(const Sampling *sampling, const Architecture *shape, Error *err);

/* Fills each sample's reply, response, truncated, SAMPLER_LOGPROB and ENTROPY. Nothing is cached
 * between calls, so the weights may change then. */
Status generator_run(Generator *generator, Batch *batch, const Sampling *sampling, Error *err);
