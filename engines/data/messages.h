/* The parts of a row that make up a conversation. Errors give file, line and field. */
#pragma once

#include "engines/data/jsonl.h"
#include "engines/text/chat.h"

/* A new list, in which every message has a string for its role and for its content. */
Status messages_read(const RowReader *reader, const char *field, json_t **out, Error *err);
/* Adds the row's `tools` and `chat_template_kwargs`. */
Status messages_read_variables(const RowReader *reader, json_t *variables, Error *err);
/* The turns of "Human: ...\n\nAssistant: ...\n\nHuman: ...\n\nAssistant:", or NULL if the text
 * has another form. */
json_t *messages_from_transcript(Slice text);
