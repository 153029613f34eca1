#include "engines/data/shape.h"

#include <stdlib.h>
#include <strings.h>

#include "base/memory.h"

enum { MAX_RANKED = 64 };

static const char *const PROMPT[] = {"prompt", "instruction", "question", "problem",
                                     "query",  "input",       NULL};
static const char *const MESSAGES[] = {"messages", "conversations", "conversation",
                                       "input.messages", NULL};
static const char *const COMPLETION[] = {"completion", "output", "response",
                                         "solution",   "answer", NULL};
static const char *const CHOSEN[] = {"chosen", "preferred_output", "chosen_messages", NULL};
static const char *const REJECTED[] = {"rejected", "non_preferred_output", "rejected_messages",
                                       NULL};
static const char *const TEXT[] = {"text", "sentence", NULL};
static const char *const SCORE[] = {"score", "scores", NULL};
static const char *const ALPACA_INPUT[] = {"input", "context", NULL};

typedef struct {
    const RowReader *reader;
    const FieldNames *names;
    const Tokenizer *tokenizer;
    Shape *shape;
    const char *template;
    bool is_command;
    Field prompt, messages, completion, chosen, rejected, text, score;
} Survey;

void shape_free(Shape *shape)
{
    json_decref(shape->prompt.value);
    json_decref(shape->whole.value);
    for (int i = 0; i < shape->n_replies; i++)
        json_decref(shape->replies[i].field.value);
    free(shape->replies);
}

static Status find_fields(Survey *survey, RowKind kind, Error *err)
{
    const FieldNames *names = survey->names;
    const struct {
        Field *field;
        const char *key, *named, *const *usual;
        bool is_read;
    } roles[] = {
        {&survey->prompt, "prompt", names->prompt, PROMPT, !survey->template},
        {&survey->messages, "messages", names->messages, MESSAGES, !survey->template},
        {&survey->completion, "completion", names->completion, COMPLETION, kind == ROWS_EXAMPLES},
        {&survey->chosen, "chosen", names->chosen, CHOSEN, true},
        {&survey->rejected, "rejected", names->rejected, REJECTED, true},
        {&survey->text, "text", names->text, TEXT, true},
        {&survey->score, "score", names->score, SCORE, true},
    };
    for (size_t i = 0; i < LENGTH(roles); i++) {
        if (!roles[i].is_read)
            continue;
        *roles[i].field = field_find(survey->reader, roles[i].named, roles[i].usual);
        if (roles[i].named && !roles[i].field->value)
            return field_missing(survey->reader, roles[i].named, roles[i].key, err);
    }
    return OK;
}

/* What data.fields names comes before what is merely recognized. */
static void prefer_named(Survey *survey)
{
    const FieldNames *names = survey->names;
    bool names_reply = names->completion || names->chosen;
    bool names_text = names->text && !json_is_array(survey->text.value);
    if (!names->prompt && (names->messages || (names_text && !names_reply)))
        survey->prompt.value = NULL;
    if (!names->messages && (names->prompt || names_text))
        survey->messages.value = NULL;
    if (!names->completion && (names->chosen || names->text))
        survey->completion.value = NULL;
    if (!names->chosen && names->text)
        survey->chosen.value = survey->rejected.value = NULL;
}

static Status read_messages(const Survey *survey, Field field, Field *out, Error *err)
{
    out->name = field.name;
    return messages_read(survey->reader, field, survey->tokenizer, &out->value, err);
}

static Status read_words(const Survey *survey, Field field, Field *out, Error *err)
{
    if (field_holds_messages(survey->reader, field) || json_is_object(field.value))
        return read_messages(survey, field, out, err);
    Text text = {0};
    Status status = field_append(survey->reader, field, &text, err);
    *out = (Field){field.name, json_from_text(&text)};
    text_free(&text);
    return status;
}

/* Alpaca's earlier exchanges, each a list of a question and its answer. */
static Status add_history(const Survey *survey, Error *err)
{
    Field history = field_at(survey->reader, "history"), *prompt = &survey->shape->prompt;
    if (field_is_blank(history))
        return OK;
    json_t *list = json_as_list(history.value), *messages = json_array();
    bool is_valid = list;
    for (size_t i = 0; is_valid && i < 2 * json_array_size(list); i++) {
        const json_t *exchange = json_array_get(list, i / 2);
        Field words = {.value = json_array_get(exchange, i % 2)};
        is_valid = json_array_size(exchange) == 2 && json_is_string(words.value);
        json_array_append_new(messages,
                              message_create(i % 2 ? "assistant" : "user", field_text(words)));
    }
    if (json_array_size(messages)) {
        json_array_append_new(messages, message_create("user", field_text(*prompt)));
        json_decref(prompt->value);
        prompt->value = json_incref(messages);
    }
    json_decref(messages);
    json_decref(list);
    return is_valid ? OK
                    : refuse_row(survey->reader, err,
                                 "field \"history\" must be a list of [question, answer] lists");
}

static Status write_prompt(const Survey *survey, bool is_alpaca, Text *out, Error *err)
{
    if (survey->template)
        return prompt_template_fill(survey->template, survey->reader, out, err);
    if (!json_is_string(survey->prompt.value))
        return field_mistyped(survey->reader, survey->prompt, "a string or a list of messages",
                              err);
    slice_append(out, field_text(survey->prompt));
    Field input = field_find(survey->reader, NULL, ALPACA_INPUT);
    if (!is_alpaca || field_is_blank(input) || string_is(input.name, survey->names->completion))
        return OK;
    slice_append(out, slice_from(out->length ? "\n" : ""));
    return field_append(survey->reader, input, out, err);
}

static Status read_prompt_field(const Survey *survey, Error *err)
{
    Shape *shape = survey->shape;
    const char *name = shape->taken = survey->prompt.name;
    if (field_holds_messages(survey->reader, survey->prompt))
        return read_messages(survey, survey->prompt, &shape->prompt, err);
    bool is_alpaca = string_is(name, "instruction");
    for (const char *const *other = PROMPT + 1; *other; other++)
        shape->is_separate |= string_is(name, *other);
    Text text = {0};
    Status status = write_prompt(survey, is_alpaca, &text, err);
    shape->prompt = (Field){name, json_from_text(&text)};
    text_free(&text);
    return status || !is_alpaca ? status : add_history(survey, err);
}

static bool prompt_is_messages(const Survey *survey)
{
    bool is_explicit = survey->names->prompt || string_is(survey->prompt.name, "prompt");
    return field_is_set(survey->messages) && !(is_explicit && field_is_set(survey->prompt));
}

static bool has_prompt(const Survey *survey)
{
    return survey->template || field_is_set(survey->prompt) || field_is_set(survey->messages);
}

static Status read_prompt(const Survey *survey, Error *err)
{
    if (!prompt_is_messages(survey))
        return read_prompt_field(survey, err);
    Field *prompt = &survey->shape->prompt;
    TRY(read_messages(survey, survey->messages, prompt, err));
    if (message_is_from(last_message(prompt->value), "assistant"))
        json_array_remove(prompt->value, json_array_size(prompt->value) - 1);
    else
        survey->shape->taken = prompt->name;
    if (!json_array_size(prompt->value))
        return refuse_row(survey->reader, err, "field \"%s\" has no prompt before its answer",
                          prompt->name);
    return OK;
}

/* Keeps them sorted, and equal ones in their order. */
static Status add_reply(const Survey *survey, Field field, double score, Error *err)
{
    Shape *shape = survey->shape;
    shape->replies = alloc_resized(shape->replies, (size_t)shape->n_replies + 1, sizeof(Reply));
    int at = shape->n_replies++;
    for (; at > 0 && shape->replies[at - 1].score < score; at--)
        shape->replies[at] = shape->replies[at - 1];
    shape->replies[at] = (Reply){.score = score};
    return read_words(survey, field, &shape->replies[at].field, err);
}

static Status add_scored(const Survey *survey, const json_t *texts, const json_t *scores,
                         Error *err)
{
    size_t n = json_array_size(texts);
    if (n < 2 || n > MAX_RANKED || json_array_size(scores) != n)
        return refuse_row(survey->reader, err,
                          "fields \"%s\" and \"%s\" hold %zu and %zu items; expected 2 to %d "
                          "texts, and a score for each",
                          survey->text.name, survey->score.name, n, json_array_size(scores),
                          MAX_RANKED);
    for (size_t i = 0; i < n; i++) {
        double score;
        if (!json_as_number(json_array_get(scores, i), &score))
            return refuse_row(survey->reader, err, "field \"%s\", item %zu: expected a number",
                              survey->score.name, i + 1);
        TRY(add_reply(survey, (Field){survey->text.name, json_array_get(texts, i)}, score, err));
    }
    return OK;
}

static bool has_ranking(const Survey *survey)
{
    json_t *scores = json_as_list(survey->score.value), *texts = json_as_list(survey->text.value);
    bool is_scored = scores && texts;
    json_decref(scores);
    json_decref(texts);
    return is_scored || field_is_set(survey->chosen) || field_is_set(survey->rejected);
}

static Status read_ranking(const Survey *survey, RowKind kind, Error *err)
{
    if (!field_is_set(survey->chosen) && !field_is_set(survey->rejected)) {
        json_t *texts = json_as_list(survey->text.value);
        json_t *scores = json_as_list(survey->score.value);
        Status status = add_scored(survey, texts, scores, err);
        json_decref(texts);
        json_decref(scores);
        return status;
    }
    if (!survey->chosen.value)
        return field_missing(survey->reader, survey->chosen.name, "chosen", err);
    TRY(add_reply(survey, survey->chosen, 1, err));
    if (kind != ROWS_PAIRS && !field_is_set(survey->rejected))
        return OK;
    return survey->rejected.value
               ? add_reply(survey, survey->rejected, 0, err)
               : field_missing(survey->reader, survey->rejected.name, "rejected", err);
}

static Status refuse_unknown(const Survey *survey, RowKind kind, Error *err)
{
    const Field asked[] = {[ROWS_PROMPTS] = survey->prompt,
                           [ROWS_PAIRS] = survey->chosen,
                           [ROWS_EXAMPLES] =
                               has_prompt(survey) ? survey->completion : survey->text};
    const Field suspects[] = {asked[kind], survey->prompt, survey->messages};
    for (size_t i = 0; i < (kind == ROWS_PAIRS ? 1 : LENGTH(suspects)); i++)
        if (json_is_null(suspects[i].value))
            return refuse_row(survey->reader, err, "field \"%s\" is null", suspects[i].name);
    if (survey->is_command)
        return row_reader_missing(survey->reader, "prompt", err);
    if (kind == ROWS_PROMPTS)
        return field_missing(survey->reader, "prompt",
                             "prompt, or build it with data.prompt_template", err);
    if (kind == ROWS_PAIRS)
        return field_missing(survey->reader, "chosen",
                             "chosen, and the worse reply with data.fields.rejected", err);
    if (has_prompt(survey))
        return field_missing(survey->reader, "completion", "completion", err);
    return field_missing(survey->reader, "messages\", \"text\" or \"prompt",
                         "messages or data.fields.text, or set data.fields.prompt and "
                         "data.fields.completion",
                         err);
}

/* A conversation with no answer at its end may have one in another field. */
static Status read_conversation(const Survey *survey, bool *is_whole, Error *err)
{
    Shape *shape = survey->shape;
    TRY(read_messages(survey, survey->messages, &shape->whole, err));
    bool has_reply = field_is_set(survey->completion) || has_ranking(survey);
    *is_whole = !has_reply || (message_is_from(last_message(shape->whole.value), "assistant") &&
                               !survey->names->completion && !has_ranking(survey));
    if (!*is_whole) {
        json_decref(shape->whole.value);
        shape->whole.value = NULL;
    }
    return OK;
}

/* TRL's unpaired preferences. */
static bool is_labelled_bad(const Survey *survey)
{
    Field label = field_at(survey->reader, "label");
    return json_is_false(label.value) || strcasecmp(field_text(label).bytes, "false") == 0;
}

static Status read_text(const Survey *survey, RowKind kind, Error *err)
{
    Shape *shape = survey->shape;
    Slice text = field_text(survey->text);
    if (kind == ROWS_EXAMPLES)
        return read_words(survey, survey->text, &shape->whole, err);
    if (is_transcript(text) && transcript_prompt_length(text))
        return add_reply(survey, survey->text, 0, err);
    shape->taken = survey->text.name;
    return read_words(survey, survey->text, &shape->prompt, err);
}

static Status read_parts(const Survey *survey, RowKind kind, Error *err)
{
    Shape *shape = survey->shape;
    bool is_whole = false, is_explicit = has_prompt(survey);
    if (kind == ROWS_EXAMPLES && field_is_set(survey->messages))
        TRY(read_conversation(survey, &is_whole, err));
    shape->is_unwanted =
        (is_whole || field_is_set(survey->completion)) && is_explicit && is_labelled_bad(survey);
    if (is_whole)
        return OK;
    if (kind == ROWS_PROMPTS && is_explicit)
        return read_prompt(survey, err);
    if (is_explicit && field_is_set(survey->completion)) {
        TRY(read_prompt(survey, err));
        return add_reply(survey, survey->completion, 0, err);
    }
    if (has_ranking(survey)) {
        TRY(is_explicit ? read_prompt(survey, err) : OK);
        return read_ranking(survey, kind, err);
    }
    if (json_is_string(json_array_get(survey->text.value, 0)))
        return survey->score.value ? field_mistyped(survey->reader, survey->score, "a list", err)
                                   : field_missing(survey->reader, "score", "score", err);
    bool asks_for_parts = survey->template || survey->names->prompt || survey->names->completion;
    if (kind == ROWS_PAIRS || !survey->text.value || asks_for_parts)
        return refuse_unknown(survey, kind, err);
    return read_text(survey, kind, err);
}

Status shape_read(Shape *shape, const RowReader *reader, RowKind kind, const FieldNames *names,
                  const char *template, const Tokenizer *tokenizer, Error *err)
{
    static const FieldNames USUAL = {0};
    Survey survey = {reader, names ? names : &USUAL, tokenizer, shape, template, !names};
    TRY(find_fields(&survey, kind, err));
    prefer_named(&survey);
    return read_parts(&survey, kind, err);
}
