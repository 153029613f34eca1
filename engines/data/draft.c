#include "engines/data/draft.h"

#include <stdlib.h>

#include "base/memory.h"

static Status encode_prompt(Draft *draft, const char *field, Error *err)
{
    Tokens *ids = &draft->row.prompt_ids;
    TRY(row_reader_locate(draft->reader, prompt_encode(&draft->prompt, CHAT_TO_ANSWER, ids, err),
                          err));
    slice_append(&draft->row.prompt, slice_of(&draft->prompt.text));
    return ids->n ? OK
                  : refuse_row(draft->reader, err, "field \"%s\" gives no tokens",
                               field ? field : "prompt");
}

static bool repeats_prompt(const Draft *draft, Slice reply)
{
    Slice prompt = slice_of(&draft->prompt.text);
    return prompt.length && reply.length > prompt.length && slice_starts_with(reply, prompt);
}

/* A reply that a template has written may go on after its EOS, as "<|im_end|>\n" does. */
static void stop_at_eos(const Draft *draft, Text *reply)
{
    Text trimmed = {.data = reply->data,
                    .length = skip_spaces_back(slice_of(reply), reply->length)};
    Tokens ids = {0};
    Error ignored;
    if (trimmed.length < reply->length &&
        tokenizer_encode(draft->prompt.tokenizer, &trimmed, false, &ids, &ignored) == OK && ids.n &&
        ids.ids[ids.n - 1] == draft->options->eos)
        text_truncate(reply, trimmed.length);
    tokens_free(&ids);
}

static Status encode_plain_reply(const Draft *draft, Slice reply, bool is_separate, Tokens *ids,
                                 Error *err)
{
    Slice prompt = slice_of(&draft->prompt.text);
    bool touches = skip_spaces_back(prompt, prompt.length) == prompt.length &&
                   !skip_spaces(reply, 0) && !is_transcript(prompt) && !draft->prompt.is_rendered;
    bool continues = !tokenizer_is_for_encoder_decoder(draft->prompt.tokenizer);
    Text text = {0};
    slice_append(&text, slice_from(is_separate && touches && continues ? "\n" : ""));
    slice_append(&text, reply);
    if (draft->prompt.is_rendered)
        stop_at_eos(draft, &text);
    Status status =
        tokenizer_encode_reply(draft->prompt.tokenizer, &text, draft->options->eos, ids, err);
    text_free(&text);
    return row_reader_locate(draft->reader, status, err);
}

static Status encode_plain(Draft *draft, const Exchange *exchange, bool is_separate, Error *err)
{
    Row *row = &draft->row;
    Slice chosen = field_text(exchange->replies[0]), rejected = field_text(exchange->replies[1]);
    TRY(encode_plain_reply(draft, chosen, is_separate, &row->chosen, err));
    if (exchange->n_replies == 2) {
        TRY(encode_plain_reply(draft, rejected, is_separate, &row->rejected, err));
        draft->fate.noted[REPEATS_PROMPT] =
            repeats_prompt(draft, chosen) && repeats_prompt(draft, rejected);
        if (tokens_equal(&row->chosen, &row->rejected))
            draft->fate.dropped = DROPPED_IDENTICAL;
    } else if (!slice_trimmed(chosen).length) {
        draft->fate.dropped = DROPPED_NO_ANSWER;
    }
    return encode_prompt(draft, exchange->prompt.name, err);
}

/* Rows may add fields to a message in one place and not in another. */
static bool same_turn(const json_t *a, const json_t *b)
{
    return json_equal(json_object_get(a, "role"), json_object_get(b, "role")) &&
           json_equal(json_object_get(a, "content"), json_object_get(b, "content"));
}

/* How many of the prompt's last messages the reply's list starts with. */
static size_t overlap(const json_t *prompt, const json_t *reply)
{
    size_t n_prompt = json_array_size(prompt);
    for (size_t n = MIN(n_prompt, json_array_size(reply) - 1); n > 0; n--) {
        size_t same = 0;
        while (same < n &&
               same_turn(json_array_get(prompt, n_prompt - n + same), json_array_get(reply, same)))
            same++;
        if (same == n)
            return n;
    }
    return 0;
}

/* Puts before the reply's messages those of the prompt that they do not hold already. Returns how
 * many at the end are the reply's own. */
static size_t complete(const Draft *draft, json_t *messages)
{
    const json_t *prompt = draft->prompt.chat.messages, *first = json_array_get(messages, 0);
    size_t shared = overlap(prompt, messages), n_given = json_array_size(messages);
    bool restates = !shared && message_is_from(last_message(prompt), "user") &&
                    (message_is_from(first, "user") || message_is_from(first, "system"));
    for (size_t i = 0; !restates && i + shared < json_array_size(prompt); i++)
        json_array_insert(messages, i, json_array_get(prompt, i));
    size_t question = json_array_size(messages) - 2;
    if (restates && draft->options->format.prompt_template &&
        message_is_from(json_array_get(messages, question), "user"))
        json_array_set(messages, question, last_message(prompt));
    return restates ? 1 : n_given - shared;
}

static json_t *reply_messages(const Draft *draft, Field reply)
{
    if (json_is_array(reply.value))
        return json_copy(reply.value);
    Slice text = field_text(reply);
    if (draft->prompt.is_transcript)
        text = slice_part(text, skip_spaces(text, 0), text.length);
    return json_pack("[o]", message_create("assistant", text));
}

static void keep_first_messages(json_t *messages, size_t n)
{
    while (json_array_size(messages) > n)
        json_array_remove(messages, json_array_size(messages) - 1);
}

/* Takes the messages, and adds the system prompt. */
static void set_messages(Prompt *prompt, json_t *messages)
{
    json_decref(prompt->chat.messages);
    prompt->chat.messages = messages;
    prompt_add_system(prompt);
}

/* Moves all from the first trained token of the prompt on into the reply. */
static void move_boundary(Row *row, const uint8_t *trained)
{
    int n_prompt = row->prompt_ids.n, first = 1;
    while (first < n_prompt && !trained[first])
        first++;
    if (first == n_prompt)
        return;
    Tokens rest = {0};
    tokens_append(&rest, row->prompt_ids.ids + first, n_prompt - first);
    tokens_append(&rest, row->chosen.ids, row->chosen.n);
    for (int i = 0; i < rest.n; i++)
        tokens_push(&row->trained, first + i >= n_prompt || trained[first + i]);
    tokens_free(&row->chosen);
    row->chosen = rest;
    row->prompt_ids.n = first;
}

/* Takes the messages, and trains the answers among the last `n_own`. */
static Status encode_example(Draft *draft, json_t *messages, size_t n_own, Error *err)
{
    Prompt *prompt = &draft->prompt;
    Row *row = &draft->row;
    set_messages(prompt, messages);
    size_t end = json_array_size(messages), first = MAX(end - n_own, 1);
    while (first < end && !message_is_trained(json_array_get(messages, first)))
        first++;
    while (end > first && !message_is_trained(json_array_get(messages, end - 1)))
        end--;
    if (first == end) {
        draft->fate.dropped = DROPPED_NO_ANSWER;
        return OK;
    }
    json_t *answer = json_incref(json_array_get(messages, end - 1));
    keep_first_messages(messages, end - 1);
    Status status = chat_encode_answers(prompt->tokenizer, &prompt->chat, &answer, 1,
                                        draft->options->eos, &row->prompt_ids, &row->chosen, err);
    json_decref(answer);
    uint8_t *trained = NEW(uint8_t, (size_t)row->prompt_ids.n + 1);
    if (status == OK)
        status = chat_mark_answers(prompt->tokenizer, &prompt->chat, first, &row->prompt_ids,
                                   trained, err);
    if (status == OK)
        move_boundary(row, trained);
    free(trained);
    keep_first_messages(messages, first);
    return row_reader_locate(draft->reader, status, err);
}

Status draft_encode_conversation(Draft *draft, json_t *messages, Error *err)
{
    draft->row.is_chat = true;
    return encode_example(draft, json_copy(messages), json_array_size(messages), err);
}

static Status encode_chat_pair(Draft *draft, const Exchange *exchange, json_t *sides[2], Error *err)
{
    json_t *answers[2];
    for (int i = 0; i < 2; i++) {
        sides[i] = reply_messages(draft, exchange->replies[i]);
        complete(draft, sides[i]);
        answers[i] = last_message(sides[i]);
        if (!message_is_from(answers[i], "assistant"))
            return refuse_row(draft->reader, err,
                              "field \"%s\" must end with a message of the assistant",
                              exchange->replies[i].name);
    }
    size_t n = json_array_size(sides[0]) - 1;
    bool shared = n && json_array_size(sides[1]) == n + 1;
    for (size_t i = 0; shared && i < n; i++)
        shared = same_turn(json_array_get(sides[0], i), json_array_get(sides[1], i));
    if (!shared) {
        draft->fate.dropped = DROPPED_NO_PROMPT;
        return OK;
    }
    draft->fate.noted[REPEATS_PROMPT] = repeats_prompt(draft, message_content(answers[0])) &&
                                        repeats_prompt(draft, message_content(answers[1]));
    json_t *history = json_copy(sides[0]);
    keep_first_messages(history, n);
    set_messages(&draft->prompt, history);
    Tokens replies[2] = {0};
    Status status = chat_encode_answers(draft->prompt.tokenizer, &draft->prompt.chat, answers, 2,
                                        draft->options->eos, &draft->row.prompt_ids, replies, err);
    draft->row.chosen = replies[0];
    draft->row.rejected = replies[1];
    if (tokens_equal(&replies[0], &replies[1]))
        draft->fate.dropped =
            json_equal(answers[0], answers[1]) ? DROPPED_IDENTICAL : DROPPED_SAME_RENDERED;
    return row_reader_locate(draft->reader, status, err);
}

Status draft_encode_exchange(Draft *draft, const Exchange *exchange, bool is_separate, Error *err)
{
    const Field *replies = exchange->replies;
    if (!exchange->prompt.value) {
        draft->fate.dropped =
            json_equal(replies[0].value, replies[1].value) ? DROPPED_IDENTICAL : DROPPED_NO_PROMPT;
        return OK;
    }
    Prompt *prompt = &draft->prompt;
    RowKind kind = draft->options->kind;
    bool has_list = json_is_array(replies[0].value) || json_is_array(replies[1].value);
    TRY(prompt_from_field(prompt, draft->reader, exchange->prompt, has_list, err));
    draft->row.is_chat = prompt->chat.messages;
    draft->row.has_messages = json_is_array(exchange->prompt.value);
    draft->fate.noted[ALREADY_RENDERED] = prompt->is_rendered;
    if (kind == ROWS_PROMPTS) {
        TRY(encode_prompt(draft, exchange->prompt.name, err));
        if (draft->row.is_chat)
            draft->row.conversation = json_serialized(prompt->chat.messages);
        return OK;
    }
    if (!draft->row.is_chat)
        return encode_plain(draft, exchange, is_separate, err);
    if (kind == ROWS_EXAMPLES) {
        json_t *messages = reply_messages(draft, replies[0]);
        return encode_example(draft, messages, complete(draft, messages), err);
    }
    json_t *sides[2] = {0};
    Status status = encode_chat_pair(draft, exchange, sides, err);
    json_decref(sides[0]);
    json_decref(sides[1]);
    return status;
}
