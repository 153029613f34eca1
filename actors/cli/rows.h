/* The rows that a command reads, and those that it prints. */
#pragma once

#include "actors/inputs/warnings.h"

/* Opens --input. The key `field`, or else a text file's text, goes by the name `usual`. */
Status input_open(RowReader **out, const char *path, const Config *config, const char *usual,
                  Error *err);

/* As prompt_encode_row, and notes in *made what the row became. */
Status input_encode_prompt(RowsMade *made, const PromptFormat *format, const Tokenizer *tokenizer,
                           const RowReader *reader, ChatEnding ending, Text *text, Tokens *ids,
                           Error *err);

Status output_failure(Error *err);               /* Of standard output, with errno as its cause. */
Status print_json_line(json_t *row, Error *err); /* Takes the row. */
