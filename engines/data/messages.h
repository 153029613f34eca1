/* The parts of a row that make up a conversation. Errors give file, line and field. */
#pragma once

#include "engines/data/fields.h"
#include "engines/text/chat.h"

/* Whether a prompt or reply is a list of messages. In a table's cell that is text which starts as
 * such a list does, in JSON or as Python prints it. */
bool field_holds_messages(const RowReader *reader, Field field);
/* A new list from a list of messages, or from one, in any known form. Each has a string for its
 * role and for its content, and a `weight` of 0 or 1 or none. */
Status messages_read(const RowReader *reader, Field field, const Tokenizer *tokenizer, json_t **out,
                     Error *err);
/* Adds the row's `tools` and `chat_template_kwargs`. */
Status messages_read_variables(const RowReader *reader, json_t *variables, Error *err);

/* Transcripts are "Human: ...\n\nAssistant: ...\n\nHuman: ...". */
#define HUMAN_LABEL "\n\nHuman:"
#define ASSISTANT_LABEL "\n\nAssistant:"
bool is_transcript(Slice text);
size_t transcript_prompt_length(Slice text); /* Through the last "Assistant:"; 0 without one. */
/* The turns of a transcript that ends in "Assistant:", or NULL if the text has another form. */
json_t *messages_from_transcript(Slice text);
