/* What a run asks of a model's head, beyond what the model's own files say. */
#pragma once

#include "base/text.h"

/* transformers' problem_type. */
typedef enum {
    PROBLEM_AUTO,
    PROBLEM_SINGLE_LABEL,
    PROBLEM_MULTI_LABEL,
    PROBLEM_REGRESSION
} Problem;

typedef struct {
    StringList labels; /* A name for each of a classifier's outputs; none if not yet known. */
    Problem problem;
    bool orders_sentences;
} Task;
