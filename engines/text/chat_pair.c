/* The boundary between a conversation and one or two answers to it. */
#include <string.h>

#include "base/memory.h"
#include "engines/text/chat.h"

typedef struct {
    const Tokenizer *tokenizer;
    const Conversation *history;
    Text prompt, closed; /* The history with and without the generation prompt. */
    Frame frame;         /* Of an answer. */
    Slice turn_end;      /* The start of frame.after, through its first special token. */
    int32_t end_id;
    bool rewrites_history; /* An answer changes how the messages before it are written. */
    Text whole[2];
    Tokens ids[2];
} Pair;

static Status study_template(Pair *pair, int32_t eos, Error *err)
{
    const ChatTemplate *template = tokenizer_chat_template(pair->tokenizer);
    TRY(chat_template_render(template, pair->history, true, &pair->prompt, err));
    TRY(chat_frame_turn(pair->tokenizer, pair->history, "assistant", &pair->frame, err));
    Slice token, after = pair->frame.after, prompt = slice_of(&pair->prompt);
    int32_t id = tokenizer_find_special(pair->tokenizer, after, &token);
    pair->end_id = id < 0 ? eos : id;
    pair->turn_end = slice_part(after, 0,
                                id < 0 ? skip_spaces_back(after, after.length)
                                       : (size_t)(token.bytes - after.bytes) + token.length);
    size_t kept = slice_shared_length(pair->frame.before, prompt);
    if (kept == prompt.length)
        return OK;
    TRY(chat_template_render(template, pair->history, false, &pair->closed, err));
    Slice closed = slice_of(&pair->closed);
    closed.length = skip_spaces_back(closed, closed.length);
    pair->rewrites_history = kept < slice_shared_length(closed, prompt);
    return OK;
}

/* Templates made for inference delete an answer's reasoning, which is part of what is preferred. */
static bool loses_reasoning(const Pair *pair, Slice content, Slice rendered)
{
    const char *end = slice_find(content, slice_from("</think>"));
    if (!end)
        return false;
    Slice reasoning = slice_trimmed(slice_part(content, 0, (size_t)(end - content.bytes)));
    if (slice_starts_with(reasoning, slice_from("<think>")))
        reasoning = slice_trimmed(slice_part(reasoning, strlen("<think>"), reasoning.length));
    Slice turn = slice_part(rendered, slice_shared_length(rendered, slice_of(&pair->prompt)),
                            rendered.length);
    const char *kept_end = slice_find(turn, slice_from("</think>"));
    return !kept_end ||
           !slice_find(slice_part(turn, 0, (size_t)(kept_end - turn.bytes)), reasoning);
}

/* The answer as the model would write it after the prompt. */
static void write_verbatim(const Pair *pair, Slice content, Text *out)
{
    Slice prompt = slice_of(&pair->prompt), opener = slice_from("<think>");
    Slice last_words = slice_trimmed(prompt);
    if (slice_starts_with(slice_trimmed(content), opener) && slice_ends_with(last_words, opener))
        prompt.length =
            (size_t)(last_words.bytes - prompt.bytes) + last_words.length - opener.length;
    text_truncate(out, 0);
    slice_append(out, prompt);
    /* Some templates write the space before an answer only with the answer. */
    Slice before = pair->frame.before;
    if (pair->rewrites_history && skip_spaces_back(prompt, prompt.length) == prompt.length)
        slice_append(out,
                     slice_part(before, skip_spaces_back(before, before.length), before.length));
    slice_append(out, content);
    slice_append(out, pair->frame.after);
}

static Status encode_answer(const Pair *pair, json_t *answer, Text *text, Tokens *ids, Error *err)
{
    TRY(chat_render_with(pair->tokenizer, pair->history, json_incref(answer), false, text, err));
    Slice content = message_content(answer), after = pair->frame.after;
    if (pair->rewrites_history || loses_reasoning(pair, content, slice_of(text)))
        write_verbatim(pair, content, text);
    bool ends_as_usual = slice_ends_with(slice_of(text), after);
    text_truncate(text, ends_as_usual ? text->length - after.length + pair->turn_end.length
                                      : skip_spaces_back(slice_of(text), text->length));
    TRY(tokenizer_encode(pair->tokenizer, text, false, ids, err));
    if (ends_as_usual) {
        while (ids->n && ids->ids[ids->n - 1] == pair->end_id)
            ids->n--;
        tokens_push(ids, pair->end_id);
    }
    return OK;
}

static Status split_pair(Pair *pair, json_t *const answers[], int n, int32_t eos, Tokens *prompt,
                         Tokens replies[], Error *err)
{
    TRY(study_template(pair, eos, err));
    TRY(tokenizer_encode(pair->tokenizer, &pair->prompt, false, prompt, err));
    /* A token that spans the boundary belongs to the replies. */
    for (int i = 0; i < n; i++) {
        const Tokens *ids = &pair->ids[i];
        TRY(encode_answer(pair, answers[i], &pair->whole[i], &pair->ids[i], err));
        int shared = 0;
        while (shared < MIN(prompt->n, ids->n - 1) && prompt->ids[shared] == ids->ids[shared])
            shared++;
        prompt->n = shared;
    }
    if (!prompt->n)
        return bad_input(err, "the chat template starts the prompt and its answers differently");
    for (int i = 0; i < n; i++)
        tokens_append(&replies[i], pair->ids[i].ids + prompt->n, pair->ids[i].n - prompt->n);
    return OK;
}

/* An encoder reads the conversation, and its decoder writes nothing but an answer. */
static Status encode_apart(Pair *pair, json_t *const answers[], int n, int32_t eos, Tokens *prompt,
                           Tokens replies[], Error *err)
{
    TRY(chat_encode(pair->tokenizer, pair->history, CHAT_TO_ANSWER, &pair->prompt, prompt, err));
    for (int i = 0; i < n; i++) {
        slice_append(&pair->whole[i], message_content(answers[i]));
        TRY(tokenizer_encode_reply(pair->tokenizer, &pair->whole[i], eos, &replies[i], err));
    }
    return OK;
}

Status chat_encode_answers(const Tokenizer *tokenizer, const Conversation *history,
                           json_t *const answers[], int n, int32_t eos, Tokens *prompt,
                           Tokens replies[], Error *err)
{
    Pair pair = {tokenizer, history};
    Status status = tokenizer_is_for_encoder_decoder(tokenizer)
                        ? encode_apart(&pair, answers, n, eos, prompt, replies, err)
                        : split_pair(&pair, answers, n, eos, prompt, replies, err);
    text_free(&pair.prompt);
    text_free(&pair.closed);
    text_free(&pair.frame.text);
    for (int i = 0; i < n; i++) {
        text_free(&pair.whole[i]);
        tokens_free(&pair.ids[i]);
    }
    return status;
}
