/* The `data` section. */
#pragma once

#include "engines/data/dataset.h"

typedef struct {
    char *train, *eval, *lm;
    bool shuffle;
    FieldNames fields;
    PromptFormat format;
    int max_length, max_prompt_length;
    Overlong overlong;
    OnInvalid on_invalid;
} DataConfig;

static inline bool data_has_held_out(const DataConfig *data)
{
    return data->eval;
}
