#include "actors/cli/live_run.h"

#include <stdlib.h>

#include "actors/cli/advice.h"
#include "actors/telemetry/tail.h"
#include "base/log.h"
#include "engines/store/checkpoint.h"

static const double ANSWER_SECONDS = 30, UNREACHABLE_SECONDS = 3, RESEND_SECONDS = 1;
static const double POLL_SECONDS = 0.05;

static Status take_answer(LiveRun *run, const Message *reply, Error *err)
{
    if (reply->status) {
        char *reason = printable(reply->error.data ? reply->error.data : "the run refused");
        error_set(err, "%s", reason);
        free(reason);
        return reply->status;
    }
    json_decref(run->status);
    run->status = json_loads(reply->text.data ? reply->text.data : "", 0, NULL);
    return json_is_object(run->status) ? OK : failure(err, "%s sent no status", run->target);
}

static Status check_reachable(LiveRun *run, double seconds, Error *err)
{
    const char *trouble = transport_trouble(run->transport);
    if (transport_is_refused(run->transport))
        return bad_input(err, "%s: %s", run->target, trouble);
    bool has_ended =
        !run->remote && is_folder(run->target) && trouble && run_presence(run->target) != RUN_HERE;
    run->gone = has_ended || (trouble && seconds > UNREACHABLE_SECONDS);
    if (has_ended)
        return bad_input(err, "the run in %s has just ended", run->target);
    if (run->gone)
        return failure(err, "no run answers at %s%s: %s",
                       is_folder(run->target) ? "the address in " : "", run->target, trouble);
    if (seconds > ANSWER_SECONDS)
        return failure(err, "the run at %s has not answered in %.0f seconds; is it suspended?",
                       run->target, ANSWER_SECONDS);
    return OK;
}

static Status exchange(LiveRun *run, const Message *request, Error *err)
{
    double start = clock_seconds(), next_send = start;
    for (;;) {
        if (clock_seconds() >= next_send) {
            TRY(transport_send(run->transport, 0, request, err));
            next_send = clock_seconds() + RESEND_SECONDS;
        }
        if (transport_wait(run->transport, -1, POLL_SECONDS).message) {
            Message reply;
            if (transport_receive(run->transport, NULL, &reply, err) == BAD_INPUT)
                return error_wrap(BAD_INPUT, err, "%s", run->target);
            bool answers = reply.type == MESSAGE_REPLY && reply.ticket == request->ticket;
            Status status = answers ? take_answer(run, &reply, err) : OK;
            message_free(&reply);
            if (answers)
                return status;
        }
        TRY(check_reachable(run, clock_seconds() - start, err));
    }
}

Status live_run_parse(LiveRun *run, Arguments *arguments, Usage usage, Flag extra, const char *help,
                      int argc, char **argv, Error *err)
{
    *run = (LiveRun){0};
    const Flag flags[] = {{.name = "--key-file", .value = &run->key_file}, extra, {0}};
    usage.operand = "RUN_DIR";
    usage.flags = flags;
    TRY(arguments_parse(arguments, &usage, argc, argv, err));
    if (arguments->help)
        fputs(help, stdout);
    run->target = arguments->operand;
    return OK;
}

Status live_run_ask(LiveRun *run, json_t *command, Error *err)
{
    char *text = json_dumps(command, JSON_COMPACT);
    json_decref(command);
    if (!text)
        return bad_input(err, "the arguments are not valid UTF-8");
    Message request = {.type = MESSAGE_COMMAND, .ticket = ++run->ticket};
    text_appendf(&request.text, "%s", text);
    free(text);
    Status status = run->transport ? OK
                                   : run_connect(&run->transport, &run->remote, run->target,
                                                 run->key_file, peer_random(), err);
    if (!status)
        status = exchange(run, &request, err);
    message_free(&request);
    return status;
}

void live_run_close(LiveRun *run)
{
    transport_close(run->transport);
    json_decref(run->status);
    *run = (LiveRun){0};
}

long long member_integer(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static long long last_logged_step(const char *run_folder)
{
    const long bytes_from_end = 1 << 20;
    Tail tail = tail_open(run_folder, "metrics.jsonl");
    if (tail.file)
        fseek(tail.file, -bytes_from_end, SEEK_END); /* A shorter file is read from its start. */
    long long step = 0;
    for (json_t *row; (row = tail_next_object(&tail)); json_decref(row))
        step = member_integer(row, "step");
    tail_close(&tail);
    return step;
}

json_t *recorded_status(const char *run_folder, const char *state)
{
    CheckpointList list = checkpoint_list(run_folder);
    json_t *checkpoint = list.n ? json_integer(list.steps[0]) : json_null();
    free(list.steps);
    return json_pack("{ss sI sn sn sn so sn sn sn s[] s[] s[]}", "state", state, "step",
                     last_logged_step(run_folder), "steps", "pid", "host", "checkpoint", checkpoint,
                     "address", "key_file", "bottleneck", "roles", "actors", "awaited");
}
