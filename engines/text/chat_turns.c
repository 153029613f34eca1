/* Where the earlier answers of a conversation lie in its ids. The template renders it again with a
 * marker for each answer; what the real text has between the pieces around a marker is the answer.
 * That needs no tags in the template, and holds if it trims an answer or writes tool calls. */
#include <string.h>

#include "base/memory.h"
#include "engines/text/chat.h"

typedef struct {
    const Tokenizer *tokenizer;
    const Tokens *ids;
    int32_t end_id;
    Text text, skeleton;
    size_t in_text, in_skeleton; /* How far both have been matched. */
    /* A special token and its index. Encoding starts there, since nothing merges across it. */
    size_t anchor;
    int anchor_index;
} Turns;

bool message_is_trained(const json_t *message)
{
    const json_t *weight = json_object_get(message, "weight");
    bool has_words = slice_trimmed(message_content(message)).length ||
                     json_array_size(json_object_get(message, "tool_calls"));
    return message_is_from(message, "assistant") && has_words &&
           (!weight || json_number_value(weight) != 0);
}

/* The template's own text, up to the next answer. */
static Slice next_piece(Turns *turns)
{
    Slice rest = slice_part(slice_of(&turns->skeleton), turns->in_skeleton, turns->skeleton.length);
    const char *marker = slice_find(rest, slice_from(CHAT_MARKER));
    if (marker)
        rest.length = (size_t)(marker - rest.bytes);
    turns->in_skeleton += rest.length + (marker ? strlen(CHAT_MARKER) : 0);
    /* Empty reasoning that a template adds is part of the answer. */
    Slice reasoning = slice_from("<think>\n\n</think>\n\n");
    if (marker && slice_ends_with(rest, reasoning))
        rest.length -= reasoning.length;
    return rest;
}

/* The length of the piece's start that ends the turn before it. */
static size_t turn_end_length(const Turns *turns, Slice piece)
{
    Slice token;
    int32_t id = tokenizer_find_special(turns->tokenizer, piece, &token);
    return id >= 0 && id == turns->end_id ? (size_t)(token.bytes - piece.bytes) + token.length : 0;
}

/* Moves past the next piece, and gives the end of the answer before it. */
static Status pass_piece(Turns *turns, bool follows_answer, size_t *answer_end, Error *err)
{
    Slice piece = next_piece(turns), text = slice_of(&turns->text);
    Slice rest = slice_part(text, turns->in_text, text.length);
    Slice words = slice_part(piece, 0, skip_spaces_back(piece, piece.length));
    Slice spaces = slice_part(piece, words.length, piece.length);
    size_t n_ending = follows_answer ? turn_end_length(turns, words) : 0;
    const char *found = slice_find(rest, words);
    if (!found) { /* A call of a tool may end with a token of its own. */
        words = slice_part(words, n_ending, words.length);
        n_ending = 0;
        found = slice_find(rest, words);
    }
    if (!found)
        return bad_input(err, "cannot tell the answers from the rest, since the chat template "
                              "writes other messages differently beside them; give another with "
                              "data.chat_template");
    size_t start = (size_t)(found - text.bytes);
    *answer_end = start + n_ending;
    turns->in_text = start + words.length;
    /* White space belongs to the header if the generation prompt, which ends the text, has it. */
    Slice asked = slice_part(text, skip_spaces_back(text, text.length), text.length);
    spaces.length = slice_shared_length(spaces, asked);
    turns->in_text += slice_shared_length(spaces, slice_part(text, turns->in_text, text.length));
    return OK;
}

/* How many tokens lie wholly before the byte. */
static Status count_tokens(Turns *turns, size_t byte, int *n, Error *err)
{
    Text part = text_from(turns->text.data + turns->anchor, byte - turns->anchor);
    Tokens ids = {0};
    Status status = tokenizer_encode(turns->tokenizer, &part, false, &ids, err);
    int shared = 0;
    while (shared < MIN(ids.n, turns->ids->n - turns->anchor_index) &&
           ids.ids[shared] == turns->ids->ids[turns->anchor_index + shared])
        shared++;
    *n = turns->anchor_index + shared;
    Slice token =
        turns->end_id < 0 ? (Slice){0} : tokenizer_token_text(turns->tokenizer, turns->end_id);
    if (shared && shared == ids.n && ids.ids[shared - 1] == turns->end_id &&
        slice_ends_with(slice_of(&part), token)) {
        turns->anchor = byte - token.length;
        turns->anchor_index = *n - 1;
    }
    tokens_free(&ids);
    text_free(&part);
    return status;
}

static Status mark_turns(Turns *turns, size_t n_answers, uint8_t *trained, Error *err)
{
    size_t end;
    TRY(pass_piece(turns, false, &end, err));
    for (size_t i = 0; i < n_answers; i++) {
        int first, after;
        TRY(count_tokens(turns, turns->in_text, &first, err));
        TRY(pass_piece(turns, true, &end, err));
        TRY(count_tokens(turns, end, &after, err));
        for (int at = first; at < after; at++)
            trained[at] = 1;
    }
    return OK;
}

Status chat_mark_answers(const Tokenizer *tokenizer, const Conversation *history, size_t first,
                         const Tokens *ids, uint8_t *trained, Error *err)
{
    if (tokenizer_is_for_encoder_decoder(tokenizer)) /* Its prompts predict nothing. */
        return OK;
    Conversation marked = {json_copy(history->messages), history->variables};
    size_t n_answers = 0;
    for (size_t i = first; i < json_array_size(marked.messages); i++) {
        if (!message_is_trained(json_array_get(marked.messages, i)))
            continue;
        json_array_set_new(marked.messages, i,
                           message_create("assistant", slice_from(CHAT_MARKER)));
        n_answers++;
    }
    const ChatTemplate *template = tokenizer_chat_template(tokenizer);
    Turns turns = {tokenizer, ids, n_answers ? chat_turn_end(tokenizer) : -1};
    Status status = OK;
    if (n_answers && !(status = chat_template_render(template, history, true, &turns.text, err)) &&
        !(status = chat_template_render(template, &marked, true, &turns.skeleton, err)))
        status = mark_turns(&turns, n_answers, trained, err);
    text_free(&turns.text);
    text_free(&turns.skeleton);
    json_decref(marked.messages);
    return status;
}
