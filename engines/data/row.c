#include "engines/data/row.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

typedef struct {
    const RowReader *reader;
    const DataOptions *options;
    Row *row;
    RowNotes *notes;
    Prompt prompt;
    const char *reply_fields[2];
    Text reply_texts[2];
    json_t *conversations[2];
    Tokens replies[2];
} Reading;

void row_free(Row *row)
{
    text_free(&row->prompt);
    text_free(&row->conversation);
    text_free(&row->label);
    tokens_free(&row->prompt_ids);
    tokens_free(&row->chosen);
    tokens_free(&row->rejected);
    tokens_free(&row->trained);
    text_free(&row->extra);
}

#define refuse(reading, err, ...) \
    (error_set(err, __VA_ARGS__), row_reader_locate((reading)->reader, BAD_INPUT, err), BAD_INPUT)

/* `usual` is the field's name unless data.fields gives another. */
static Status require(const Reading *reading, const char *usual, const char *name, Error *err)
{
    if (row_reader_field(reading->reader, name))
        return OK;
    Error cause;
    row_reader_missing(reading->reader, name, &cause);
    return bad_input(err, "%s; name the field that holds it with data.fields.%s", cause.message,
                     usual);
}

static Status read_label(const Reading *reading, Error *err)
{
    const DataOptions *options = reading->options;
    const char *name = options->fields.label ? options->fields.label : "label";
    const json_t *value = row_reader_field(reading->reader, name);
    if (options->needs_label || options->fields.label)
        TRY(require(reading, "label", name, err));
    if (json_is_null(value) && options->needs_label)
        return refuse(reading, err, "field \"%s\" is null, and the reward needs a label", name);
    if (!value || json_is_null(value))
        return OK;
    Text *label = &reading->row->label;
    *label = json_is_string(value) ? text_from(json_string_value(value), json_string_length(value))
                                   : json_serialized(value);
    return options->check_label
               ? row_reader_locate(reading->reader, options->check_label(label, err), err)
               : OK;
}

static const char *prompt_field(const Reading *reading)
{
    return reading->options->fields.prompt ? reading->options->fields.prompt : "prompt";
}

static Status read_prompt(Reading *reading, bool as_chat, Error *err)
{
    const DataOptions *options = reading->options;
    bool has_messages = !options->fields.prompt && row_reader_field(reading->reader, "messages");
    if (!options->format.prompt_template && !has_messages)
        TRY(require(reading, "prompt", prompt_field(reading), err));
    return prompt_read(&reading->prompt, reading->reader, options->fields.prompt, as_chat, err);
}

static Status encode_prompt(Reading *reading, Error *err)
{
    Tokens *ids = &reading->row->prompt_ids;
    TRY(row_reader_locate(reading->reader,
                          prompt_encode(&reading->prompt, CHAT_TO_ANSWER, ids, err), err));
    return ids->n ? OK
                  : refuse(reading, err, "field \"%s\" gives no tokens", prompt_field(reading));
}

static Status read_single(Reading *reading, Error *err)
{
    TRY(read_prompt(reading, false, err));
    TRY(encode_prompt(reading, err));
    if (reading->prompt.chat.messages)
        reading->row->conversation = json_serialized(reading->prompt.chat.messages);
    return read_label(reading, err);
}

/* A reply that a template has written may go on after its EOS, as "<|im_end|>\n" does. */
static void stop_at_eos(const Reading *reading, Text *reply)
{
    Text trimmed = {.data = reply->data,
                    .length = skip_spaces_back(slice_of(reply), reply->length)};
    Tokens ids = {0};
    Error ignored;
    if (trimmed.length < reply->length &&
        tokenizer_encode(reading->prompt.tokenizer, &trimmed, false, &ids, &ignored) == OK &&
        ids.n && ids.ids[ids.n - 1] == reading->options->eos)
        text_truncate(reply, trimmed.length);
    tokens_free(&ids);
}

static Status read_plain_pair(Reading *reading, Error *err)
{
    Slice prompt = slice_of(&reading->prompt.text);
    reading->notes->repeats_prompt = true;
    for (int i = 0; i < 2; i++) {
        Text *text = &reading->reply_texts[i];
        TRY(row_reader_text(reading->reader, reading->reply_fields[i], text, err));
        if (reading->prompt.is_rendered)
            stop_at_eos(reading, text);
        reading->notes->repeats_prompt &=
            text->length > prompt.length && slice_starts_with(slice_of(text), prompt);
        Status status = tokenizer_encode_reply(reading->prompt.tokenizer, text,
                                               reading->options->eos, &reading->replies[i], err);
        TRY(row_reader_locate(reading->reader, status, err));
    }
    return encode_prompt(reading, err);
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

/* Puts before the reply's messages those of the prompt that they do not hold already. */
static void complete(const Reading *reading, json_t *messages)
{
    const json_t *prompt = reading->prompt.chat.messages, *first = json_array_get(messages, 0);
    size_t shared = overlap(prompt, messages);
    bool restates = !shared && message_is_from(last_message(prompt), "user") &&
                    (message_is_from(first, "user") || message_is_from(first, "system"));
    for (size_t i = 0; !restates && i + shared < json_array_size(prompt); i++)
        json_array_insert(messages, i, json_array_get(prompt, i));
    size_t question = json_array_size(messages) - 2;
    if (restates && reading->options->format.prompt_template &&
        message_is_from(json_array_get(messages, question), "user"))
        json_array_set(messages, question, last_message(prompt));
}

static Status read_conversation(Reading *reading, int side, Error *err)
{
    const char *field = reading->reply_fields[side];
    json_t **messages = &reading->conversations[side];
    if (json_is_array(row_reader_field(reading->reader, field))) {
        TRY(messages_read(reading->reader, field, messages, err));
    } else {
        TRY(row_reader_text(reading->reader, field, &reading->reply_texts[side], err));
        Slice text = slice_of(&reading->reply_texts[side]);
        if (reading->prompt.is_transcript)
            text = slice_part(text, skip_spaces(text, 0), text.length);
        *messages = json_pack("[o]", message_create("assistant", text));
    }
    complete(reading, *messages);
    if (!message_is_from(last_message(*messages), "assistant"))
        return refuse(reading, err, "field \"%s\" must end with a message of the assistant", field);
    if (json_array_size(*messages) < 2)
        return refuse(reading, err,
                      "field \"%s\" holds only an answer, and there is no field \"%s\"", field,
                      prompt_field(reading));
    return OK;
}

static Status read_chat_pair(Reading *reading, Error *err)
{
    Prompt *prompt = &reading->prompt;
    json_t **sides = reading->conversations, *answers[2];
    reading->notes->repeats_prompt = prompt->text.length;
    for (int i = 0; i < 2; i++) {
        TRY(read_conversation(reading, i, err));
        answers[i] = last_message(sides[i]);
        Slice answer = message_content(answers[i]);
        reading->notes->repeats_prompt &= answer.length > prompt->text.length &&
                                          slice_starts_with(answer, slice_of(&prompt->text));
    }
    size_t n = json_array_size(sides[0]) - 1;
    bool shared = json_array_size(sides[1]) == n + 1;
    json_decref(prompt->chat.messages);
    prompt->chat.messages = json_array();
    for (size_t i = 0; shared && i < n; i++) {
        shared = same_turn(json_array_get(sides[0], i), json_array_get(sides[1], i));
        json_array_append(prompt->chat.messages, json_array_get(sides[0], i));
    }
    if (!shared)
        return refuse(reading, err,
                      "fields \"%s\" and \"%s\" differ before their last message; a pair is two "
                      "answers to one conversation",
                      reading->reply_fields[0], reading->reply_fields[1]);
    reading->notes->answers_differ = !json_equal(answers[0], answers[1]);
    prompt_add_system(prompt);
    Status status =
        chat_encode_pair(prompt->tokenizer, &prompt->chat, answers, reading->options->eos,
                         &reading->row->prompt_ids, reading->replies, err);
    return row_reader_locate(reading->reader, status, err);
}

static Status read_pair(Reading *reading, Error *err)
{
    static const char *const USUAL[] = {"chosen", "rejected"};
    const FieldNames *fields = &reading->options->fields;
    const char *named[] = {fields->chosen, fields->rejected};
    bool has_list = false, has_history = false;
    for (int i = 0; i < 2; i++) {
        reading->reply_fields[i] = named[i] ? named[i] : USUAL[i];
        const json_t *reply = row_reader_field(reading->reader, reading->reply_fields[i]);
        has_list |= json_is_array(reply);
        has_history |= json_array_size(reply) > 1;
    }
    const json_t *given = row_reader_field(reading->reader, prompt_field(reading));
    bool is_implicit = has_history && (!given || json_is_null(given)) && !fields->prompt &&
                       !reading->options->format.prompt_template;
    TRY(is_implicit ? prompt_read_messages(&reading->prompt, reading->reader, NULL, err)
                    : read_prompt(reading, has_list, err));
    for (int i = 0; i < 2; i++)
        TRY(require(reading, USUAL[i], reading->reply_fields[i], err));
    return has_list || reading->prompt.chat.messages ? read_chat_pair(reading, err)
                                                     : read_plain_pair(reading, err);
}

static Status count_closing(const Reading *reading, Error *err)
{
    const Prompt *prompt = &reading->prompt;
    bool is_open = reading->options->kind != ROWS_PAIRS &&
                   message_is_from(last_message(prompt->chat.messages), "assistant");
    Text closing = is_open ? chat_open_closing(prompt->tokenizer, &prompt->chat)
                           : chat_prompt_closing(prompt->tokenizer, prompt->chat.variables);
    Tokens ids = {0};
    Status status = tokenizer_encode(prompt->tokenizer, &closing, false, &ids, err);
    reading->notes->n_closing = ids.n;
    tokens_free(&ids);
    text_free(&closing);
    return status;
}

Status row_read(Row *row, RowNotes *notes, const RowReader *reader, const DataOptions *options,
                const Tokenizer *tokenizer, Error *err)
{
    Reading reading = {reader, options, row, notes, {&options->format, tokenizer}};
    Status status =
        options->kind == ROWS_PAIRS ? read_pair(&reading, err) : read_single(&reading, err);
    row->is_chat = reading.prompt.chat.messages;
    notes->is_rendered = reading.prompt.is_rendered;
    if (status == OK && row->is_chat && options->overlong == OVERLONG_KEEP_START)
        status = count_closing(&reading, err);
    if (options->kind != ROWS_PAIRS || !row->is_chat)
        slice_append(&row->prompt, slice_of(&reading.prompt.text));
    row->chosen = reading.replies[0];
    row->rejected = reading.replies[1];
    for (int i = 0; i < 2; i++) {
        text_free(&reading.reply_texts[i]);
        json_decref(reading.conversations[i]);
    }
    prompt_free(&reading.prompt);
    return status;
}
