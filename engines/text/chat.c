#include "engines/text/chat.h"

#include <string.h>

#include "base/memory.h"
#include "engines/text/options.h"

json_t *message_create(const char *role, Slice content)
{
    return json_pack("{ssso}", "role", role, "content",
                     json_stringn(content.bytes, content.length));
}

bool message_is_from(const json_t *message, const char *role)
{
    return string_is(json_member_string(message, "role"), role);
}

Slice message_content(const json_t *message)
{
    return json_slice(json_object_get(message, "content"));
}

json_t *last_message(const json_t *messages)
{
    return json_array_get(messages, json_array_size(messages) - 1);
}

void conversation_free(Conversation *conversation)
{
    json_decref(conversation->messages);
    json_decref(conversation->variables);
    *conversation = (Conversation){0};
}

Status chat_render_with(const Tokenizer *tokenizer, const Conversation *history, json_t *message,
                        bool add_generation_prompt, Text *out, Error *err)
{
    Conversation whole = {json_array(), history->variables};
    json_array_extend(whole.messages, history->messages);
    json_array_append_new(whole.messages, message);
    Status status = chat_template_render(tokenizer_chat_template(tokenizer), &whole,
                                         add_generation_prompt, out, err);
    json_decref(whole.messages);
    return status;
}

static Status split_at_marker(Frame *frame, const char *mark, Error *err)
{
    Slice text = slice_of(&frame->text);
    const char *marker = slice_find(text, slice_from(mark));
    if (!marker)
        return bad_input(err, "the chat template does not write the last message's content");
    frame->before = slice_part(text, 0, (size_t)(marker - text.bytes));
    frame->after = slice_part(text, frame->before.length + strlen(mark), text.length);
    return OK;
}

Status chat_frame_turn(const Tokenizer *tokenizer, const Conversation *history, const char *role,
                       Frame *frame, Error *err)
{
    TRY(chat_render_with(tokenizer, history, message_create(role, slice_from(CHAT_MARKER)),
                         string_is(role, "user"), &frame->text, err));
    return split_at_marker(frame, CHAT_MARKER, err);
}

static Status render_open(const Tokenizer *tokenizer, const Conversation *conversation, Text *out,
                          Error *err)
{
    Conversation history = {json_copy(conversation->messages), conversation->variables};
    json_t *last = json_copy(last_message(history.messages));
    json_array_remove(history.messages, json_array_size(history.messages) - 1);
    Text content = {0};
    slice_append(&content, message_content(last));
    slice_append(&content, slice_from(CHAT_MARKER));
    json_object_set_new(last, "content", json_from_text(&content));
    Frame frame = {0};
    Status status = chat_render_with(tokenizer, &history, last, false, &frame.text, err);
    if (status == OK && (status = split_at_marker(&frame, CHAT_MARKER, err)) == OK)
        slice_append(out, frame.before);
    text_free(&frame.text);
    text_free(&content);
    json_decref(history.messages);
    return status;
}

static Status render_to_answer(const Tokenizer *tokenizer, const Conversation *conversation,
                               Text *out, Error *err)
{
    if (message_is_from(last_message(conversation->messages), "assistant"))
        return render_open(tokenizer, conversation, out, err);
    return chat_template_render(tokenizer_chat_template(tokenizer), conversation, true, out, err);
}

Status chat_encode(const Tokenizer *tokenizer, const Conversation *conversation, ChatEnding ending,
                   Text *text, Tokens *ids, Error *err)
{
    TRY(ending == CHAT_TO_ANSWER ? render_to_answer(tokenizer, conversation, text, err)
                                 : chat_template_render(tokenizer_chat_template(tokenizer),
                                                        conversation, false, text, err));
    if (tokenizer_is_for_encoder_decoder(tokenizer))
        return tokenizer_encode_prompt(tokenizer, text, ids, err);
    return tokenizer_encode(tokenizer, text, false, ids, err);
}

Text chat_prompt_closing(const Tokenizer *tokenizer, json_t *variables)
{
    Frame frame = {0};
    Text closing = {0};
    Error ignored;
    if (chat_frame_turn(tokenizer, &(Conversation){NULL, variables}, "user", &frame, &ignored) ==
        OK)
        slice_append(&closing, frame.after);
    text_free(&frame.text);
    return closing;
}

Status chat_frame_question(const Tokenizer *tokenizer, const Conversation *conversation,
                           Frame *frame, Error *err)
{
    const char *mark = "TROUPE0MARKS0THE0QUESTION";
    size_t n = json_array_size(conversation->messages);
    while (n && !message_is_from(json_array_get(conversation->messages, n - 1), "user"))
        n--;
    Conversation marked = {json_deep_copy(conversation->messages), conversation->variables};
    json_object_set_new(json_array_get(marked.messages, n ? n - 1 : 0), "content",
                        json_string(mark));
    Status status = render_to_answer(tokenizer, &marked, &frame->text, err);
    json_decref(marked.messages);
    return status ? status : split_at_marker(frame, mark, err);
}

int32_t chat_turn_end(const Tokenizer *tokenizer)
{
    Conversation history = {json_pack("[o]", message_create("user", slice_from("Hello")))};
    Frame frame = {0};
    Error ignored;
    Slice token;
    int32_t id = chat_frame_turn(tokenizer, &history, "assistant", &frame, &ignored)
                     ? -1
                     : tokenizer_find_special(tokenizer, frame.after, &token);
    text_free(&frame.text);
    conversation_free(&history);
    return id;
}

/* A reply continues a last message that is the assistant's. */
static void add_reply(json_t *messages, const Text *reply)
{
    Text content = {0};
    if (message_is_from(last_message(messages), "assistant")) {
        slice_append(&content, message_content(last_message(messages)));
        json_array_remove(messages, json_array_size(messages) - 1);
    }
    slice_append(&content, slice_of(reply));
    json_array_append_new(messages, message_create("assistant", slice_of(&content)));
    text_free(&content);
}

Status chat_render_exchange(const Tokenizer *tokenizer, const Text *history, const Text *prompt,
                            const Text *reply, Text *out, Error *err)
{
    Conversation whole = {history->length
                              ? json_loadb(history->data, history->length, JSON_ALLOW_NUL, NULL)
                              : json_pack("[o]", message_create("user", slice_of(prompt)))};
    if (!json_is_array(whole.messages)) {
        conversation_free(&whole);
        return failure(err, "a sample's conversation is no list of messages");
    }
    add_reply(whole.messages, reply);
    Status status = OK;
    if (tokenizer_has_chat_template(tokenizer)) {
        status = chat_template_render(tokenizer_chat_template(tokenizer), &whole, false, out, err);
    } else {
        for (size_t i = 0; i < json_array_size(whole.messages); i++) {
            slice_append(out, slice_from(i && history->length ? "\n\n" : ""));
            slice_append(out, message_content(json_array_get(whole.messages, i)));
        }
    }
    conversation_free(&whole);
    return status;
}

Status chat_encode_exchange(const Tokenizer *tokenizer, const Text *history, const Text *prompt,
                            const Text *reply, int max_tokens, Tokens *ids, bool *was_cut,
                            Error *err)
{
    Text text = {0};
    Status status = chat_render_exchange(tokenizer, history, prompt, reply, &text, err);
    if (status == OK && tokenizer_has_chat_template(tokenizer)) {
        status = tokenizer_encode(tokenizer, &text, false, ids, err);
        *was_cut = ids->n > max_tokens;
        ids->n = MIN(ids->n, max_tokens);
    } else if (status == OK) {
        status = tokenizer_encode_truncated(tokenizer, &text, max_tokens, ids, was_cut, err);
    }
    text_free(&text);
    return status;
}
