/* The special tokens that go around a text, or a pair of them. */
#pragma once

#include "base/json.h"
#include "engines/text/tokenizer.h"

typedef struct {
    Tokens leading, trailing;
    PairLayout pair;
    bool refuses_pairs;
} PostProcessor;

/* Every id must be below n_ids. The processor needs freeing even if this fails. */
Status post_processor_load(PostProcessor *processor, const json_t *file, int n_ids, Error *err);
void post_processor_free(PostProcessor *processor);
