/* The sections `mlm` and `classify`. */
#pragma once

#include "engines/models/task.h"

typedef struct {
    double probability, mask_share, random_share;
    bool sentence_order;
} MlmConfig;

typedef struct {
    StringList labels;
    Problem problem;
} ClassifyConfig;

/* It borrows the labels. */
static inline Task task_of(const MlmConfig *mlm, const ClassifyConfig *classify)
{
    return (Task){classify->labels, classify->problem, mlm->sentence_order};
}
