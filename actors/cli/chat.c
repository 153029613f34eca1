#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "actors/cli/commands.h"
#include "actors/cli/generate.h"
#include "base/log.h"
#include "base/memory.h"

enum { USUAL_CONTEXT = 8192 };

static const char HELP[] =
    "Usage: troupe chat MODEL [key=value ...]\n\n"
    "Talks to a model. Each line of standard input is a message, and a backslash at its end\n"
    "continues it. /clear forgets the conversation, and /exit or the end of input ends it.\n\n"
    "The context is cache_tokens, or else 8192 tokens or twice max_new_tokens, and at most the\n"
    "model's. When the conversation outgrows it, the oldest exchanges are dropped with a "
    "warning.\n\n"
    "  MODEL  A Hugging Face folder, a Hub name or a run folder\n\n";

typedef struct {
    LocalModel local;
    Generator *generator;
    Prompt prompt; /* The conversation so far. */
    int prompt_limit;
    int64_t n_replies;
    bool is_terminal;
} Session;

/* False at the end of input. */
static bool read_message(const Session *session, Text *out)
{
    char *line = NULL;
    size_t capacity = 0;
    bool continues = true, has_line = false;
    text_truncate(out, 0);
    while (continues) {
        if (session->is_terminal)
            fputs(has_line ? ". " : "> ", stderr);
        ssize_t length = getline(&line, &capacity, stdin);
        if (length < 0)
            break;
        while (length > 0 && (line[length - 1] == '\n' || line[length - 1] == '\r'))
            length--;
        continues = length > 0 && line[length - 1] == '\\';
        text_appendf(out, "%s", has_line ? "\n" : "");
        text_append_lossy(out, line, (size_t)length - continues);
        has_line = true;
    }
    free(line);
    return has_line;
}

/* Leaves out the oldest exchanges until the rest fits, or only the last message is left. */
static Status encode_what_fits(Session *session, Tokens *ids, int *n_dropped, Error *err)
{
    json_t *messages = session->prompt.chat.messages;
    for (;; ++*n_dropped) {
        ids->n = 0;
        TRY(prompt_encode(&session->prompt, CHAT_TO_ANSWER, ids, err));
        generation_settle_bos(&session->local, ids);
        size_t oldest = message_is_from(json_array_get(messages, 0), "system");
        if (ids->n <= session->prompt_limit)
            return OK;
        if (json_array_size(messages) == oldest + 1)
            return bad_input(err,
                             "the message makes a prompt of %d tokens, and the context has room "
                             "for %d; shorten it",
                             ids->n, session->prompt_limit);
        json_array_remove(messages, oldest);
        json_array_remove(messages, oldest);
    }
}

static Status answer(Session *session, const Text *message, Error *err)
{
    LocalModel *local = &session->local;
    json_t *messages = session->prompt.chat.messages;
    Sample *sample = &local->rows.samples[0];
    sample_free(sample);
    sample->key = generation_key(local, session->n_replies++);
    json_array_append_new(messages, message_create("user", slice_of(message)));
    int n_dropped = 0;
    TRY(encode_what_fits(session, &sample->prompt, &n_dropped, err));
    TRY(local_model_admit(local, sample, 1, err));
    if (n_dropped)
        log_warning("the conversation outgrew %d tokens, so its oldest %d exchange%s dropped",
                    session->prompt_limit, n_dropped, n_dropped > 1 ? "s were" : " was");
    TRY(generator_run(session->generator, &local->rows, &local->config.generator.sampling, err));

    /* The plain template has its own space before an answer. */
    Slice reply = slice_of(&sample->response);
    if (!tokenizer_has_chat_template(local->tokenizer))
        reply = slice_part(reply, starts_with(reply.bytes, " "), reply.length);
    json_array_append_new(messages, message_create("assistant", reply));
    fwrite(reply.bytes, 1, reply.length, stdout);
    if (putchar('\n') == EOF || fflush(stdout))
        return failure(err, "cannot write to standard output");
    if (sample->truncated)
        log_warning("the reply was cut after %d tokens; see max_new_tokens", sample->reply.n);
    return OK;
}

/* At a terminal, a message that is refused costs nothing else. */
static Status take_turn(Session *session, const Text *message, Error *err)
{
    json_t *messages = session->prompt.chat.messages, *before = json_copy(messages);
    Status status = answer(session, message, err);
    if (status == BAD_INPUT && session->is_terminal) {
        log_error("%s", err->message);
        json_array_clear(messages);
        json_array_extend(messages, before);
        status = OK;
    }
    json_decref(before);
    return status;
}

static Status start(Session *session, Error *err)
{
    LocalModel *local = &session->local;
    Config *config = &local->config;
    Sampling *sampling = &config->generator.sampling;
    TRY(generation_prepare(local, err));
    if (!tokenizer_has_chat_template(local->tokenizer))
        log_warning("the model has no chat template, so the plain one is used");
    int32_t turn_end = chat_turn_end(local->tokenizer);
    if (turn_end >= 0 && turn_end < local->model->shape.vocabulary)
        tokens_push(&sampling->stop_token_ids, turn_end);

    int context = config->generator.cache_tokens;
    if (context == AUTO)
        context = MAX(USUAL_CONTEXT, 2 * sampling->max_new_tokens);
    context = MIN(context, local->model->shape.max_positions);
    session->prompt_limit = context - MIN(sampling->max_new_tokens, context / 2);
    session->prompt =
        (Prompt){&config->data.format, local->tokenizer,
                 .chat = {json_array(), prompt_format_variables(&config->data.format)}};
    batch_add(&local->rows);
    local->longest = session->prompt_limit;
    return generation_start(local, context, &session->generator, err);
}

static Status converse(Session *session, Error *err)
{
    TRY(start(session, err));
    if (session->is_terminal)
        log_info("/clear forgets the conversation; /exit or Ctrl-D ends it");
    Text message = {0};
    Status status = OK;
    while (status == OK && read_message(session, &message) && !string_is(message.data, "/exit")) {
        if (string_is(message.data, "/clear"))
            json_array_clear(session->prompt.chat.messages);
        else if (skip_spaces(slice_of(&message), 0) < message.length)
            status = take_turn(session, &message, err);
    }
    text_free(&message);
    return status;
}

Status command_chat(int argc, char **argv, Error *err)
{
    const Usage usage = {.command = "chat", .operand = "MODEL", .takes_overrides = true};
    Arguments arguments;
    TRY(arguments_parse(&arguments, &usage, argc, argv, err));
    if (arguments.help) {
        fputs(HELP, stdout);
        config_print_keys(stdout, KEYS_CHAT);
        return OK;
    }
    Session session = {.is_terminal = isatty(STDIN_FILENO)};
    Status status = local_model_open(&session.local, &arguments, KEYS_CHAT, err);
    if (status == OK)
        status = converse(&session, err);
    generator_destroy(session.generator);
    prompt_free(&session.prompt);
    local_model_close(&session.local);
    return status;
}
