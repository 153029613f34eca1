/* Names the settings that this model or this data has no use for. */
#pragma once

#include "actors/inputs/inputs.h"

/* What the rows were made into. */
typedef struct {
    bool prompts, conversations;
} RowsMade;

void warn_of_unused_settings(const RunInputs *in, const Config *config);
/* Of system, chat_template and template_args. A command's `section` is "". */
void warn_of_template_keys(const PromptFormat *format, const char *section, RowsMade made);
