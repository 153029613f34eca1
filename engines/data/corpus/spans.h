/* T5's span corruption (Raffel et al. 2020, section 3.1.4). */
#pragma once

#include "engines/text/tokenizer.h"

typedef struct {
    double density, mean_length;
    int32_t end;
    Tokens sentinels;
    int window;                      /* The most tokens whose corrupted form fits the input. */
    int input_length, target_length; /* Of such a window. */
} Corruption;

/* Set the first three, and free the sentinels even after a failure. */
Status corruption_settle(Corruption *corruption, const Tokenizer *tokenizer, int max_input,
                         Error *err);
/* Of at least two ids. The input has a sentinel for each span, and the target has each span after
 * its sentinel. Both end in `end`. */
void corrupt_spans(const Corruption *corruption, const Tokens *ids, uint64_t key, Tokens *input,
                   Tokens *target);
