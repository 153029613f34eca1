/* A row's prompt: from its fields to text or chat turns, and on to ids. */
#pragma once

#include "engines/data/messages.h"

typedef enum { CHAT_AUTO, CHAT_OFF, CHAT_ON } Chat;

/* Each string may be NULL. */
typedef struct {
    Chat chat; /* Whether a string becomes a user's turn. Messages always use a template. */
    char *system, *prompt_template;
    char *chat_template; /* A file. */
    char *template_args; /* A JSON object. */
} PromptFormat;

/* Checks the format, and gives the tokenizer its chat template. Comes before the others. */
Status prompt_format_apply(const PromptFormat *format, Tokenizer *tokenizer, Error *err);
json_t *prompt_format_variables(const PromptFormat *format); /* A new object. */

/* Set the first two, and free it even after a failure. */
typedef struct {
    const PromptFormat *format;
    const Tokenizer *tokenizer;
    const char *system; /* The row's own, or NULL. */
    Text text;          /* After encoding, what the model reads. */
    Conversation chat;  /* `messages` is NULL for plain text. */
    bool is_transcript;
    bool is_rendered; /* The string already had the template's markup, and stays as it is. */
} Prompt;

void prompt_free(Prompt *prompt);

/* Takes the row's `system`, and its variables for the chat template. */
Status prompt_read_settings(Prompt *prompt, const RowReader *reader, Error *err);
/* From a string or a list of messages. With `as_chat`, a string always becomes a turn. */
Status prompt_from_field(Prompt *prompt, const RowReader *reader, Field field, bool as_chat,
                         Error *err);
void prompt_from_text(Prompt *prompt, Slice text, bool as_chat);

/* Adds the system prompt, unless the messages start with their own. Encoding does this too. */
void prompt_add_system(Prompt *prompt);
Status prompt_encode(Prompt *prompt, ChatEnding ending, Tokens *ids, Error *err);
/* What an encoded prompt has on either side of its last question, as far as that can be told. Free
 * its text. */
Frame prompt_frame_question(const Prompt *prompt);

/* For a command: reads and encodes a row's prompt, or with CHAT_COMPLETE its "messages". */
Status prompt_encode_row(const PromptFormat *format, const Tokenizer *tokenizer,
                         const RowReader *reader, ChatEnding ending, Text *text, Tokens *ids,
                         Error *err);
