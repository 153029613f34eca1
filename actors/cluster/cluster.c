#include "actors/cluster/cluster.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "actors/cluster/launcher.h"
#include "actors/telemetry/trace.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "protocol/transport.h"

static const double POLL_SECONDS = 0.05, MAX_TICK_SECONDS = 0.5, STOP_SECONDS = 30;

typedef struct {
    Role role;
    Child child;
    int log;
    bool joined;
    int64_t ticket; /* Of its latest request, which was first sent at `sent`. */
    double sent;
} Process;

struct Cluster {
    DispatchLimits limits;
    Dispatch *dispatch;
    Transport *transport;
    Trace *trace;
    char *log_folder, *socket_folder, *address;
    Process *processes; /* Numbered as in dispatch. */
    Call *calls;        /* Since the last wait; a request's id is its index. */
    int n_processes, n_joined, n_calls, n_answered;
    size_t processes_capacity, calls_capacity;
    double time, last_reading, flops;
};

/* Only this user can enter the folder, so only this user's processes can connect. */
static Status listen_privately(Cluster *c, Error *err)
{
    const size_t longest_socket_parent = 80;
    const char *parent = getenv("TMPDIR");
    if (!parent || !*parent || strlen(parent) > longest_socket_parent)
        parent = "/tmp";
    Path folder = path_join(parent, "troupe-XXXXXX");
    if (!mkdtemp(folder.text))
        return failure(err, "cannot create a folder in %s: %s", parent, strerror(errno));
    c->socket_folder = string_copy(folder.text);
    c->address = string_format("ipc://%s/socket", folder.text);
    return transport_bind(&c->transport, c->address, err);
}

/* Done as soon as all have connected, so that even a killed scheduler leaves nothing behind. */
static void remove_socket(Cluster *c)
{
    if (c->socket_folder)
        folder_remove(c->socket_folder);
    free(c->socket_folder);
    c->socket_folder = NULL;
}

Status cluster_create(Cluster **out, DispatchLimits limits, const char *log_folder, Error *err)
{
    Cluster *c = NEW(Cluster, 1);
    c->limits = limits;
    c->dispatch = dispatch_create(limits);
    c->log_folder = string_copy(log_folder);
    c->last_reading = clock_seconds();
    Status status = listen_privately(c, err);
    if (status)
        cluster_destroy(c);
    else
        *out = c;
    return status;
}

Status cluster_trace(Cluster *c, const char *path, Error *err)
{
    return trace_open(&c->trace, path, err);
}

void cluster_mark_step(Cluster *c, int64_t step)
{
    trace_mark_step(c->trace, step);
}

static Path log_path(const Cluster *c, Role role)
{
    char name[32];
    snprintf(name, sizeof name, "%s.log", role_name(role));
    return path_join(c->log_folder, name);
}

static Status open_log(const Cluster *c, Role role, int *log, Error *err)
{
    *log = c->log_folder
               ? open(log_path(c, role).text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)
               : memfd_create("troupe-log", MFD_CLOEXEC);
    if (*log >= 0)
        return OK;
    return failure(err, "cannot write %s: %s", c->log_folder ? log_path(c, role).text : "a log",
                   strerror(errno));
}

static void print_log(const Process *process)
{
    char piece[4096];
    ssize_t n;
    for (off_t at = 0; (n = pread(process->log, piece, sizeof piece, at)) > 0; at += n)
        fwrite(piece, 1, (size_t)n, stderr);
}

Status cluster_launch(Cluster *c, Role role, Needs needs, Error *err)
{
    Process process = {.role = role, .ticket = -1};
    TRY(open_log(c, role, &process.log, err));
    if (child_start(&process.child, role, c->address, process.log, err)) {
        close(process.log);
        return FAILED;
    }
    RESERVE(c->processes, c->processes_capacity, (size_t)c->n_processes + 1);
    c->processes[c->n_processes++] = process;
    trace_add_lane(c->trace, dispatch_add_actor(c->dispatch, role, needs, c->time), role);
    return OK;
}

static Status report_lost(const Cluster *c, const Process *process, LossCause cause, Error *err)
{
    char *reason = cause == LOST_EXITED ? child_describe_end(&process->child)
                   : cause == LOST_SILENT
                       ? string_format("was silent for %g s (cluster.heartbeat_timeout)",
                                       c->limits.heartbeat_timeout)
                       : string_format("made no progress for %g s (cluster.stall_timeout)",
                                       c->limits.stall_timeout);
    if (!c->log_folder)
        print_log(process);
    error_set(err, "the %s (rank 0, process %d) %s; see %s", role_name(process->role),
              (int)process->child.pid, reason,
              c->log_folder ? log_path(c, process->role).text : "its log above");
    free(reason);
    return FAILED;
}

static Status complete(Cluster *c, const Call *call, Message *reply, Error *err)
{
    c->n_answered += call->request.type != MESSAGE_SLEEP;
    c->flops += reply->flops;
    Status status = reply->status;
    if (status)
        error_set(err, "%s", reply->error.data ? reply->error.data : "failed");
    else if (call->results)
        status = message_deliver(reply, call->results, err);
    if (status)
        return error_wrap(status, err, "%s", role_name(call->role));
    if (call->on_reply)
        call->on_reply(call->context, call->role, reply);
    return OK;
}

static Status send_request(Cluster *c, Process *process, const Message *request, Error *err)
{
    if (process->ticket != request->ticket)
        process->sent = clock_seconds();
    process->ticket = request->ticket;
    return transport_send(c->transport, (PeerId)process->child.pid, request, err);
}

/* `message` is the one that caused the event, if any. */
static Status handle(Cluster *c, Event event, Message *message, Error *err)
{
    const Action *actions;
    event.time = c->time;
    int n = dispatch_handle(c->dispatch, &event, &actions);
    for (const Action *action = actions; action < actions + n; action++) {
        Process *process = &c->processes[action->actor];
        if (action->kind == ACTION_LOSE)
            return report_lost(c, process, action->cause, err);
        Call sleep = {process->role, {.type = MESSAGE_SLEEP}};
        Call *call = action->request == SLEEP_REQUEST ? &sleep : &c->calls[action->request];
        call->request.ticket = action->ticket;
        if (action->kind == ACTION_SEND) {
            TRY(send_request(c, process, &call->request, err));
        } else if (message) {
            trace_add_request(c->trace, action->actor, process->sent, &call->request);
            TRY(complete(c, call, message, err));
        }
    }
    return OK;
}

static void pass_on_finished(const Cluster *c, const Message *news)
{
    for (const Call *call = c->calls; call < c->calls + c->n_calls; call++)
        if (call->on_finished && call->request.ticket == news->ticket)
            for (int i = 0; i < news->batch.n; i++)
                call->on_finished(call->context, &news->batch.samples[i]);
}

static Status receive(Cluster *c, Error *err)
{
    PeerId peer;
    Message message;
    Status status = transport_receive(c->transport, &peer, &message, err);
    int actor = 0;
    while (actor < c->n_processes && (PeerId)c->processes[actor].child.pid != peer)
        actor++;
    if (actor == c->n_processes) {
        status = OK; /* Not one of this run's; it disturbs nothing. */
    } else if (status == OK && message.type == MESSAGE_FINISHED) {
        pass_on_finished(c, &message);
    } else if (status == OK) {
        c->n_joined += !c->processes[actor].joined;
        c->processes[actor].joined = true;
        Event event = {.kind = message.type == MESSAGE_REPLY ? EVENT_REPLY : EVENT_HEARTBEAT,
                       .actor = actor,
                       .inbox = {message.ticket, message.answered},
                       .progress = message.progress};
        status = handle(c, event, &message, err);
    }
    message_free(&message);
    return status;
}

static Status poll_once(Cluster *c, Error *err)
{
    bool has_message = transport_wait(c->transport, -1, POLL_SECONDS).message;
    /* Time that the scheduler spent suspended or busy counts against nobody. */
    double reading = clock_seconds();
    c->time += fmin(reading - c->last_reading, MAX_TICK_SECONDS);
    c->last_reading = reading;
    if (has_message)
        TRY(receive(c, err));
    if (c->n_joined == c->n_processes)
        remove_socket(c);
    for (int i = 0; i < c->n_processes; i++)
        if (child_has_ended(&c->processes[i].child))
            TRY(handle(c, (Event){.kind = EVENT_EXIT, .actor = i}, NULL, err));
    return handle(c, (Event){.kind = EVENT_TICK}, NULL, err);
}

void cluster_submit(Cluster *c, Call call)
{
    RESERVE(c->calls, c->calls_capacity, (size_t)c->n_calls + 1);
    c->calls[c->n_calls++] = call;
}

Status cluster_wait(Cluster *c, Error *err)
{
    for (int i = 0; i < c->n_calls; i++) {
        MessageType type = c->calls[i].request.type;
        Request request = {i, c->calls[i].role, ANY_ACTOR,
                           .light = type == MESSAGE_LOAD || type == MESSAGE_SAVE};
        Event event = {.kind = EVENT_SUBMIT, .request = request, .more_follow = i + 1 < c->n_calls};
        TRY(handle(c, event, NULL, err));
    }
    while (c->n_answered < c->n_calls)
        TRY(poll_once(c, err));
    c->n_calls = c->n_answered = 0;
    return OK;
}

double cluster_flops(const Cluster *c)
{
    return c->flops;
}

static Status stop_actors(Cluster *c, bool generators, Error *err)
{
    const Process *end = c->processes + c->n_processes;
    for (const Process *p = c->processes; p < end; p++)
        if ((p->role == GENERATOR) == generators)
            TRY(transport_send(c->transport, (PeerId)p->child.pid, &(Message){.type = MESSAGE_STOP},
                               err));
    double deadline = clock_seconds() + STOP_SECONDS;
    for (Process *p = c->processes; p < end; p++) {
        if ((p->role == GENERATOR) != generators)
            continue;
        child_finish(&p->child, deadline);
        if (p->child.wait_status != 0)
            return report_lost(c, p, LOST_EXITED, err);
    }
    return OK;
}

Status cluster_stop(Cluster *c, Error *err)
{
    /* Generators let go of the policy's memory before the policy frees it. */
    TRY(stop_actors(c, true, err));
    return stop_actors(c, false, err);
}

void cluster_destroy(Cluster *c)
{
    if (!c)
        return;
    for (int i = c->n_processes - 1; i >= 0; i--) { /* The generator before the policy. */
        child_finish(&c->processes[i].child, 0);
        close(c->processes[i].log);
    }
    trace_close(c->trace);
    transport_close(c->transport);
    remove_socket(c);
    dispatch_destroy(c->dispatch);
    free(c->processes);
    free(c->calls);
    free(c->log_folder);
    free(c->address);
    free(c);
}
