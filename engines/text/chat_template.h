/* A model's chat template, with the variables that transformers gives it. */
#pragma once

#include "base/json.h"
#include "engines/text/unicode.h"

typedef struct ChatTemplate ChatTemplate;

/* `settings` are as in tokenizer_files.h. A model without a template gets the plain one, which
 * starts with `opening`. A template that is broken fails only when it is rendered. */
ChatTemplate *chat_template_load(const char *folder, const json_t *settings, Slice opening,
                                 Slice eos);
/* Takes the template from this file instead. */
Status chat_template_replace(ChatTemplate *template, const char *path, Error *err);
void chat_template_destroy(ChatTemplate *template); /* Accepts NULL. */
bool chat_template_is_plain(const ChatTemplate *template);
Slice chat_template_source(const ChatTemplate *template);
bool chat_template_mentions(const ChatTemplate *template, const char *name);

/* Owns both. `variables` is an object, or NULL. */
typedef struct {
    json_t *messages, *variables;
} Conversation;

Status chat_template_render(const ChatTemplate *template, const Conversation *conversation,
                            bool add_generation_prompt, Text *out, Error *err);
