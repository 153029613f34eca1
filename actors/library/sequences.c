/* The caller's own sequences, and a batch's settings. */
#include <stdlib.h>
#include <string.h>

#include "actors/library/handles.h"
#include "engines/text/chat.h"

static Status check_length(const RunInputs *in, int64_t n_prompt, int64_t n_reply, Error *err)
{
    if (n_prompt < 1 || n_reply < 0)
        return bad_input(err, "a prompt needs at least one token, and a reply none or more");
    if (n_prompt + n_reply > in->longest)
        return bad_input(err,
                         "prompt and reply have %lld tokens, but data.max_length and the models "
                         "allow %d",
                         (long long)(n_prompt + n_reply), in->longest);
    return OK;
}

static Status check_sample(const RunInputs *in, const Sample *sample, Error *err)
{
    TRY(check_length(in, sample->prompt.n, sample->reply.n, err));
    if (architecture_check_ids(&in->shapes[POLICY], &sample->prompt, err) ||
        architecture_check_ids(&in->shapes[POLICY], &sample->reply, err))
        return BAD_INPUT;
    return OK;
}

/* Takes both, whatever `status` is. */
static Status add_own(troupe_batch *batch, Status status, Sample sample, Row row, Error *err)
{
    if (status || (status = check_sample(&batch->run->run->inputs, &sample, err))) {
        sample_free(&sample);
        row_free(&row);
        return status;
    }
    sample.key = next_key(batch->run);
    batch_take(batch, sample, row, -1);
    return OK;
}

static Status add_tokens(troupe_batch *batch, const int32_t *prompt, int n_prompt,
                         const int32_t *reply, int n_reply, Error *err)
{
    TRY(check_length(&batch->run->run->inputs, n_prompt, n_reply, err));
    if (!prompt || (n_reply && !reply))
        return bad_input(err, "the ids are NULL");
    Sample sample = {0};
    tokens_append(&sample.prompt, prompt, n_prompt);
    if (n_reply)
        tokens_append(&sample.reply, reply, n_reply);
    return add_own(batch, OK, sample, (Row){0}, err);
}

troupe_status troupe_add_tokens(troupe_batch *batch, const int32_t *prompt, int n_prompt,
                                const int32_t *reply, int n_reply)
{
    return ON_BATCH(batch, add_tokens(batch, prompt, n_prompt, reply, n_reply, &batch->run->err));
}

static Status encode_reply(const RunInputs *in, const Prompt *prompt, Sample *sample, Error *err)
{
    int32_t eos = inputs_eos(in);
    if (eos < 0)
        return bad_input(err, "the policy names no EOS token to end a reply with");
    if (!prompt->chat.messages)
        return tokenizer_encode_reply(in->tokenizer, &sample->response, eos, &sample->reply, err);
    json_t *answer = message_create("assistant", slice_of(&sample->response));
    tokens_free(&sample->prompt);
    Status status = chat_encode_answers(in->tokenizer, &prompt->chat, &answer, 1, eos,
                                        &sample->prompt, &sample->reply, err);
    json_decref(answer);
    return status;
}

static Text text_or_none(const char *string)
{
    return string ? text_from(string, strlen(string)) : (Text){0};
}

static bool is_utf8(const char *string)
{
    return !string || utf8_valid_length(slice_from(string)) == strlen(string);
}

static Status add_text(troupe_batch *batch, const char *question, const char *reply,
                       const char *label, Error *err)
{
    const Run *run = batch->run->run;
    if (!question || !is_utf8(question) || !is_utf8(reply) || !is_utf8(label))
        return bad_input(err, question ? "the text is not UTF-8" : "the prompt is NULL");
    Prompt prompt = {&run->config->data.format, run->inputs.tokenizer};
    prompt_from_text(&prompt, slice_from(question), false);
    Sample sample = {.response = text_or_none(reply), .label = text_or_none(label)};
    Status status = prompt_encode(&prompt, CHAT_TO_ANSWER, &sample.prompt, err);
    if (status == OK && reply)
        status = encode_reply(&run->inputs, &prompt, &sample, err);
    sample.prompt_text = copy_of_text(&prompt.text);
    Row row = {.is_chat = prompt.chat.messages != NULL,
               .prompt = copy_of_text(&prompt.text),
               .label = text_or_none(label)};
    char *messages = row.is_chat ? json_dumps(prompt.chat.messages, JSON_COMPACT) : NULL;
    row.conversation = text_or_none(messages);
    sample.conversation = text_or_none(messages);
    free(messages);
    prompt_free(&prompt);
    return add_own(batch, status, sample, row, err);
}

troupe_status troupe_add_text(troupe_batch *batch, const char *prompt, const char *reply,
                              const char *label)
{
    return ON_BATCH(batch, add_text(batch, prompt, reply, label, &batch->run->err));
}

static Sample copy_of_sample(const Sample *from)
{
    Sample to = {.version = from->version,
                 .prompt = tokens_copy(&from->prompt),
                 .reply = tokens_copy(&from->reply),
                 .prompt_text = copy_of_text(&from->prompt_text),
                 .response = copy_of_text(&from->response),
                 .label = copy_of_text(&from->label),
                 .conversation = copy_of_text(&from->conversation),
                 .truncated = from->truncated};
    for (Column column = 0; column < N_COLUMNS; column++)
        if (from->columns[column].n)
            memcpy(sample_column(&to, column), from->columns[column].at,
                   (size_t)to.reply.n * sizeof(float));
    return to;
}

static Status add_copy(troupe_batch *batch, const Entry *from, Error *err)
{
    if (!from || !from->batch)
        return bad_input(err, "the sequence must come from troupe_at");
    const Rollout *source = &from->batch->rollout;
    Sample sample = copy_of_sample(&source->batch.samples[from->index]);
    sample.key = next_key(batch->run);
    Entry *to =
        batch_take(batch, sample, row_for_reward(&source->rows[from->index]), from->view.row);
    to->drawn_at = from->drawn_at;
    to->view.score = from->view.score;
    for (int t = 0; t < sample.reply.n; t++) {
        to->view.trained[t] = from->view.trained[t];
        to->view.gradients[t] = from->view.gradients[t];
    }
    return OK;
}

troupe_status troupe_add_copy(troupe_batch *batch, const troupe_sequence *sequence)
{
    return ON_BATCH(batch, add_copy(batch, (const Entry *)sequence, &batch->run->err));
}

static Status set_count(int *field, const char *name, double value, int least, Error *err)
{
    if (!(value >= least && value <= INT32_MAX) || value != floor(value))
        return bad_input(err, "%s must be a whole number of at least %d, not %g", name, least,
                         value);
    *field = (int)value;
    return OK;
}

static Status set(troupe_batch *batch, const char *name, double value, Error *err)
{
    const double least_temperature = 1e-6;
    Sampling *sampling = &batch->sampling;
    if (string_is(name, "temperature")) {
        if (value != 0 && !(value >= least_temperature && isfinite(value)))
            return bad_input(err, "temperature must be at least %g, or 0 for greedy, not %g",
                             least_temperature, value);
        sampling->temperature = value;
        return OK;
    }
    if (string_is(name, "top_p")) {
        if (!(value > 0 && value <= 1))
            return bad_input(err, "top_p must be above 0 and at most 1, not %g", value);
        sampling->top_p = value;
        return OK;
    }
    if (string_is(name, "top_k"))
        return set_count(&sampling->top_k, name, value, 0, err);
    if (string_is(name, "min_new_tokens"))
        return set_count(&sampling->min_new_tokens, name, value, 0, err);
    if (string_is(name, "max_new_tokens"))
        return set_count(&sampling->max_new_tokens, name, value, 1, err);
    return bad_input(err,
                     "unknown setting %s; a batch has temperature, top_k, top_p, min_new_tokens "
                     "and max_new_tokens",
                     name ? name : "NULL");
}

troupe_status troupe_set(troupe_batch *batch, const char *name, double value)
{
    return ON_BATCH(batch, set(batch, name, value, &batch->run->err));
}
