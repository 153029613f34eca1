#include "actors/rewards/worker.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "actors/rewards/answer.h"
#include "actors/rewards/process.h"
#include "base/log.h"
#include "base/memory.h"
#include "engines/data/json_values.h"

enum { POLL_MILLISECONDS = 20, TAIL_BYTES = 1000 };
static const double IMPORT_SECONDS = 600, EXIT_SECONDS = 2;

/* The bridge is part of the program, and reaches Python as the first line of its input. */
__asm__(".pushsection .rodata\n"
        "BRIDGE: .incbin \"actors/rewards/bridge.py\"\n"
        ".byte 0\n"
        ".popsection");
extern const char BRIDGE[] __attribute__((visibility("hidden")));
static const char BOOTSTRAP[] =
    "import json, sys; exec(json.loads(sys.stdin.buffer.raw.readline()))";

struct Worker {
    const RewardSource *source;
    WorkerLog *log;
    void *context;
    PipedProcess process;
    Text streams[3]; /* What is still to be sent, and the unfinished line of each output. */
    size_t sent;
    Text tail;        /* Of what it printed during this attempt. */
    int64_t first_id; /* Of this attempt. No id is used twice, so a repeated answer fits nothing. */
    int missing;
    bool is_importing;
    double deadline;
};

Worker *worker_create(const RewardSource *source, WorkerLog *log, void *context)
{
    Worker *w = NEW(Worker, 1);
    *w = (Worker){source, log, context};
    return w;
}

static void send_line(Worker *w, json_t *value)
{
    Text line = json_serialized(value);
    text_append(&w->streams[STDIN_FILENO], line.data, line.length);
    text_append(&w->streams[STDIN_FILENO], "\n", 1);
    text_free(&line);
    json_decref(value);
}

static Status start(Worker *w, Error *err)
{
    const RewardSource *source = w->source;
    if (source->python) {
        const char *argv[] = {source->interpreter, "-c", BOOTSTRAP, source->python, NULL};
        TRY(process_start(&w->process, (char *const *)argv, err));
        send_line(w, json_string(BRIDGE));
        w->deadline += IMPORT_SECONDS;
        w->is_importing = true;
        return OK;
    }
    char **argv = NEW(char *, source->command.n + 1);
    memcpy(argv, source->command.items, (size_t)source->command.n * sizeof *argv);
    Status status = process_start(&w->process, argv, err);
    free(argv);
    return status;
}

/* A row's field that has one of our names, as `id` often does, becomes row_id. */
static json_t *command_line(const json_t *question, int64_t id)
{
    json_t *line = json_pack("{sI sO sO sO}", "id", (json_int_t)id, "prompt",
                             json_object_get(question, "prompt"), "response",
                             json_object_get(question, "response"), "label",
                             json_object_get(question, "label"));
    if (json_is_true(json_object_get(question, "is_chat")))
        json_object_set(line, "messages", json_object_get(question, "messages"));
    const char *name;
    json_t *value;
    json_object_foreach(json_object_get(question, "row"), name, value)
    {
        const json_t *ours = json_object_get(line, name);
        if (string_is(name, "label") && json_equal(ours, value))
            continue;
        char *free_name = string_format("%s%s", ours ? "row_" : "", name);
        json_object_set(line, free_name, value);
        free(free_name);
    }
    return line;
}

/* Marks a fault of the worker, which a trial does not forgive as it does a null. */
static json_t *raised(json_t *answer)
{
    json_object_set_new(answer, "raised", json_true());
    return answer;
}

static json_t *read_answer(const json_t *line)
{
    const json_t *error = json_object_get(line, "error"), *score = json_object_get(line, "score");
    if (json_string_length(error))
        return raised(answer_failure("%s", json_string_value(error)));
    json_t *parts = json_object_get(line, json_is_object(score) ? "score" : "scores"), *part;
    const char *name;
    double sum = 0;
    json_object_foreach(parts, name, part)
    {
        json_t *one = answer_from(part);
        sum += answer_score(one);
        json_decref(one);
    }
    if (!score && !json_object_size(parts))
        return raised(answer_failure("the answer has no `score`: %s", excerpt_of_json(line).text));
    json_t *total = json_object_size(parts) ? json_real(sum) : NULL;
    json_t *answer = answer_from(score && score != parts ? score : total);
    json_decref(total);
    json_object_foreach(parts, name, part) answer_add_sub_score(answer, name, part);
    return answer;
}

static bool take_answer(Worker *w, Attempt *attempt, const char *bytes, size_t length)
{
    json_t *line = answer_parse(bytes, length);
    const json_t *id = json_object_get(line, "id");
    double index = json_is_number(id) ? json_number_value(id) - (double)w->first_id : -1;
    bool fits = index >= 0 && index < (double)json_array_size(attempt->questions) &&
                index == floor(index) && !attempt->answers[(size_t)index];
    if (fits) {
        attempt->answers[(size_t)index] = read_answer(line);
        w->missing--;
    }
    json_decref(line);
    return fits;
}

static void take_line(Worker *w, Attempt *attempt, int stream, const char *bytes, size_t length)
{
    bool has_imported = w->is_importing && !length; /* The bridge says so with an empty line. */
    if (stream == STDOUT_FILENO && attempt &&
        (has_imported || take_answer(w, attempt, bytes, length))) {
        w->deadline = clock_seconds() + w->source->timeout;
        w->is_importing = false;
        return;
    }
    w->log(w->context, bytes, length);
    text_append(&w->tail, "\n", 1);
    text_append(&w->tail, bytes, length);
    if (w->tail.length > TAIL_BYTES) {
        memmove(w->tail.data, w->tail.data + w->tail.length - TAIL_BYTES, TAIL_BYTES);
        text_truncate(&w->tail, TAIL_BYTES);
    }
}

static void close_pipe(Worker *w, int stream)
{
    if (w->process.pipes[stream] >= 0)
        close(w->process.pipes[stream]);
    w->process.pipes[stream] = -1;
}

static void receive(Worker *w, Attempt *attempt, int stream)
{
    char piece[1 << 16];
    ssize_t n = read(w->process.pipes[stream], piece, sizeof piece);
    if (n < 0 && errno == EAGAIN)
        return;
    Text *line = &w->streams[stream];
    for (const char *at = piece, *end = piece + MAX(n, 0); at < end;) {
        const char *newline = memchr(at, '\n', (size_t)(end - at));
        text_append(line, at, (size_t)((newline ? newline : end) - at));
        at = newline ? newline + 1 : end;
        if (newline || line->length > (size_t)w->source->max_reply_bytes) {
            take_line(w, attempt, stream, line->data, line->length);
            text_truncate(line, 0);
        }
    }
    if (n > 0)
        return;
    if (line->length)
        take_line(w, attempt, stream, line->data, line->length);
    close_pipe(w, stream);
}

/* Reads while it writes, or both sides could wait on full pipes. False if nothing was ready. */
static bool pump(Worker *w, Attempt *attempt, int milliseconds)
{
    const Text *input = &w->streams[STDIN_FILENO];
    const int *pipes = w->process.pipes;
    struct pollfd waits[] = {
        {w->sent < input->length ? pipes[0] : -1, POLLOUT}, {pipes[1], POLLIN}, {pipes[2], POLLIN}};
    if (poll(waits, LENGTH(waits), milliseconds) <= 0)
        return false;
    if (waits[STDIN_FILENO].revents) {
        ssize_t n = write(pipes[STDIN_FILENO], input->data + w->sent, input->length - w->sent);
        w->sent += n > 0 ? (size_t)n : errno == EAGAIN ? 0 : input->length - w->sent;
    }
    if (w->sent == input->length) {
        text_truncate(&w->streams[STDIN_FILENO], 0);
        w->sent = 0;
    }
    for (int stream = STDERR_FILENO; stream >= STDOUT_FILENO; stream--)
        if (waits[stream].revents)
            receive(w, attempt, stream);
    return true;
}

/* Returns the status of its end. */
static int stop(Worker *w, double patience)
{
    close_pipe(w, STDIN_FILENO);
    double deadline = clock_seconds() + patience;
    while (clock_seconds() < deadline && (pump(w, NULL, 1) || !process_has_ended(&w->process)))
        ;
    for (size_t i = 0; i < LENGTH(w->streams); i++)
        text_free(&w->streams[i]);
    w->sent = 0;
    return process_end(&w->process);
}

void worker_destroy(Worker *w)
{
    if (!w)
        return;
    if (w->process.pid)
        stop(w, EXIT_SECONDS);
    text_free(&w->tail);
    free(w);
}

static Outcome give_up(Worker *w, Attempt *attempt, bool timed_out)
{
    const RewardSource *source = w->source;
    int status = stop(w, timed_out ? 0 : EXIT_SECONDS);
    Text words = {0};
    if (timed_out)
        text_appendf(&words, "gave no answer for %g s (timeout)%s", source->timeout,
                     source->python ? "" : "; it must print and flush a line with the sample's id");
    else if (WIFSIGNALED(status))
        text_appendf(&words, "was killed by signal %d", WTERMSIG(status));
    else
        text_appendf(&words, "exited with status %d", WEXITSTATUS(status));
    text_appendf(&words, "%s", w->tail.length ? "; it last printed:" : "");
    text_append_lossy(&words, w->tail.data, w->tail.length);
    error_set(&attempt->err, "%s %s", source->python ? source->python : source->command.items[0],
              words.data);
    text_free(&words);
    if (attempt->is_trial && (timed_out || w->is_importing))
        return REFUSED;
    return timed_out ? UNAVAILABLE : FAULTED;
}

Outcome worker_ask(Worker *w, Attempt *attempt)
{
    if (w->process.pid && process_has_ended(&w->process))
        stop(w, EXIT_SECONDS);
    text_truncate(&w->tail, 0);
    w->deadline = clock_seconds() + w->source->timeout;
    if (!w->process.pid && start(w, &attempt->err))
        return REFUSED;
    int n = w->missing = (int)json_array_size(attempt->questions);
    for (int i = 0; i < n; i++) {
        json_t *question = json_array_get(attempt->questions, (size_t)i);
        json_int_t id = w->first_id + i;
        send_line(w, w->source->python
                         ? json_pack("{sI sO sb}", "id", id, "sample", question, "more", i + 1 < n)
                         : command_line(question, id));
    }
    bool gone = false;
    while (w->missing && !gone && clock_seconds() < w->deadline && !*attempt->cancel) {
        bool had_ended = process_has_ended(&w->process); /* Its last answers may still wait. */
        gone = (!pump(w, attempt, POLL_MILLISECONDS) && had_ended) ||
               w->process.pipes[STDOUT_FILENO] < 0;
    }
    w->first_id += n;
    return w->missing ? give_up(w, attempt, !gone) : ANSWERED;
}
