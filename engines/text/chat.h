/* Conversations as text and ids. The template alone writes the special tokens, BOS included. */
#pragma once

#include "engines/text/tokenizer.h"

/* Stands in for a message's content, to find what the template writes around it. */
#define CHAT_MARKER "TROUPE0MARKS0THIS0PLACE"

json_t *message_create(const char *role, Slice content);
bool message_is_from(const json_t *message, const char *role);
bool message_is_trained(const json_t *message); /* The assistant's, not empty nor of weight 0. */
Slice message_content(const json_t *message);
json_t *last_message(const json_t *messages);
void conversation_free(Conversation *conversation);

typedef enum {
    CHAT_COMPLETE,
    CHAT_TO_ANSWER, /* With the generation prompt; an assistant's last message is left open. */
} ChatEnding;

Status chat_encode(const Tokenizer *tokenizer, const Conversation *conversation, ChatEnding ending,
                   Text *text, Tokens *ids, Error *err);

/* The history and one more message, which it takes. */
Status chat_render_with(const Tokenizer *tokenizer, const Conversation *history, json_t *message,
                        bool add_generation_prompt, Text *out, Error *err);

/* A rendering on either side of the last message's content. */
typedef struct {
    Text text;
    Slice before, after;
} Frame;

/* For a message in that role after the history. Free frame->text even after a failure. */
Status chat_frame_turn(const Tokenizer *tokenizer, const Conversation *history, const char *role,
                       Frame *frame, Error *err);

/* For the last message of the user, or else the first of all, in a conversation that awaits a
 * reply. */
Status chat_frame_question(const Tokenizer *tokenizer, const Conversation *conversation,
                           Frame *frame, Error *err);

/* Splits the conversation with each of one or two answers into shared prompt ids and the replies.
 * A reply stops at the token that ends its turn, or gets `eos` if the template writes none. */
Status chat_encode_answers(const Tokenizer *tokenizer, const Conversation *history,
                           json_t *const answers[], int n, int32_t eos, Tokens *prompt,
                           Tokens replies[], Error *err);
/* Sets trained[i] for each of those prompt ids that is part of a trained message, from message
 * `first` on. That includes the token that ends its turn, and never its header. */
Status chat_mark_answers(const Tokenizer *tokenizer, const Conversation *history, size_t first,
                         const Tokens *ids, uint8_t *trained, Error *err);

/* What the template writes between a user's last words and the reply. Empty if it refuses. */
Text chat_prompt_closing(const Tokenizer *tokenizer, json_t *variables);
/* The special token that ends an assistant's turn, or -1. */
int32_t chat_turn_end(const Tokenizer *tokenizer);

/* For a reward model: through its template if it has one, else joined. `history` is the prompt's
 * messages as JSON, or empty for a plain prompt. */
Status chat_render_exchange(const Tokenizer *tokenizer, const Text *history, const Text *prompt,
                            const Text *reply, Text *out, Error *err);
/* Cut to max_tokens by dropping the end. */
Status chat_encode_exchange(const Tokenizer *tokenizer, const Text *history, const Text *prompt,
                            const Text *reply, int max_tokens, Tokens *ids, bool *was_cut,
                            Error *err);
