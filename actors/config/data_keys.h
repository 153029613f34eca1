/* The `data` section. */
#pragma once

#include "engines/data/dataset.h"

typedef struct {
    DataSources train, eval, lm;
    char *split;
    bool shuffle;
    /* Each source holds its own of these two and of the prompt template, or else a copy. */
    ReadOptions reading;
    FieldNames fields;
    char *input_field; /* For the commands that take --input. */
    PromptFormat format;
    int max_length, max_prompt_length;
    Overlong overlong;
    OnInvalid on_invalid;
} DataConfig;

static inline bool data_has_held_out(const DataConfig *data)
{
    return data->eval.n || data->split;
}
