#include "actors/roles/courier.h"

#include <string.h>
#include <unistd.h>

#include "actors/roles/address.h"
#include "actors/roles/shelf.h"
#include "base/files.h"
#include "base/log.h"
#include "kernels/device.h"

static const double HEARTBEAT_SECONDS = 0.25;
/* How long a guest bears the run's silence: before it looks for a new address, before it says so,
 * with nothing listening at first, with no answer at first, while it leaves, and otherwise. */
static const double LOOK_SECONDS = 0.5, WARN_SECONDS = 10, TROUBLE_SECONDS = 3, ENTRY_SECONDS = 20,
                    LEAVE_SECONDS = 10, SILENCE_SECONDS = 1800;
/* How long the run's own bear having no connection: on its host, and before they are told. */
static const double GONE_SECONDS = 1.5, FIRST_PATIENCE = 30;

static Text read_address(const Courier *c)
{
    Text record;
    Error ignored;
    Path path = path_join(c->target, "address.json");
    return file_read(path.text, 1 << 16, &record, &ignored) ? (Text){0} : record;
}

static Status open_transport(Courier *c, Error *err)
{
    Transport *transport;
    bool remote;
    TRY(run_connect(&transport, &remote, c->target, c->key_file, c->self, err));
    transport_close(c->transport);
    c->transport = transport;
    c->line->remote = remote;
    text_free(&c->address);
    c->address = read_address(c);
    return OK;
}

/* A scheduler that is resumed listens elsewhere, and will ask this actor to start afresh. */
static void follow_run(Courier *c)
{
    Error ignored;
    Text record = read_address(c);
    if (record.length && (!c->transport || !string_is(record.data, c->address.data))) {
        RunPresence presence = run_presence(c->target);
        if (presence == RUN_HERE || presence == RUN_ELSEWHERE)
            open_transport(c, &ignored);
    }
    text_free(&record);
}

static Status send_message(Courier *c, const Message *message, Error *err)
{
    return c->transport ? transport_send(c->transport, 0, message, err) : OK;
}

static void count_work_on_files(Courier *c)
{
    struct timespec now;
    if (!c->line->reads_files || clock_gettime(c->worker_clock, &now) != 0)
        return;
    kernel_launches += now.tv_sec != c->worker_time.tv_sec || now.tv_nsec != c->worker_time.tv_nsec;
    c->worker_time = now;
}

static Status send_heartbeat(Courier *c, Error *err)
{
    count_work_on_files(c);
    Message heartbeat = {.type = MESSAGE_HEARTBEAT,
                         .ticket = c->inbox.ticket,
                         .answered = c->inbox.answered,
                         .progress = kernel_launches,
                         .leaving = c->leaving};
    if (!c->inbox.ticket) {
        heartbeat.hello = c->hello;
        heartbeat.hello.pid = (int)getpid();
        heartbeat.hello.age = clock_seconds() - c->began;
        text_appendf(&heartbeat.hello.host, "%s", this_host().text);
        text_appendf(&heartbeat.hello.program_version, "%s", TROUPE_VERSION);
    }
    Status status = send_message(c, &heartbeat, err);
    message_free(&heartbeat);
    return status;
}

static const char *last_error(const Courier *c)
{
    return c->last_reply && c->last_reply->status ? c->last_reply->error.data : NULL;
}

static Status take_stop(Courier *c, const Message *stop, Error *err)
{
    const char *reason = stop->error.length ? stop->error.data : last_error(c);
    c->done = true;
    if (stop->status)
        error_set(err, "%s", reason ? reason : "the run has turned this actor away");
    else if (c->is_guest)
        log_info("%s; served %ld requests",
                 stop->error.length ? stop->error.data
                 : c->leaving       ? "left the run"
                                    : "the run has ended",
                 c->served);
    return stop->status;
}

static Status take_rejoin(Courier *c, const Message *rejoin, Error *err)
{
    const char *reason = rejoin->error.length ? rejoin->error.data
                         : last_error(c)      ? last_error(c)
                                              : "the run no longer knows this actor";
    c->done = true;
    if (!c->is_guest)
        return failure(err, "the scheduler has given this actor up");
    if (c->is_sharded && c->hello.ranks) /* A starter's job cannot be joined twice. */
        return failure(err, "%s; start all of this actor's ranks again", reason);
    c->rejoins = !c->leaving;
    c->fruitless = !c->served && (last_error(c) || courier_worker_is_busy(c));
    error_set(err, "%s", reason);
    return OK;
}

/* Published weights do not change while they are asked for, so the worker may train meanwhile. */
static Status serve_fetch(Courier *c, const Message *fetch, Error *err)
{
    WeightPart part;
    if (c->hello.role != POLICY || !published_part(&fetch->weights, fetch->piece.part, &part) ||
        part.pid != getpid())
        return OK;
    Message piece = shelf_read_weights(&fetch->weights, fetch);
    Status status = send_message(c, &piece, err);
    message_free(&piece);
    return status;
}

/* Takes what it needs out of the message. */
static Status take_message(Courier *c, Message *message, Error *err)
{
    if (message->type == MESSAGE_STOP)
        return take_stop(c, message, err);
    if (message->type == MESSAGE_REJOIN)
        return take_rejoin(c, message, err);
    if (message->type == MESSAGE_FETCH)
        return serve_fetch(c, message, err);
    if (message->type == MESSAGE_PIECE && courier_worker_is_busy(c)) {
        line_offer(c->line->courier.pieces, COPY(message, 1));
        *message = (Message){0};
    }
    if (message->type < MESSAGE_LOAD)
        return OK;
    InboxVerdict verdict = inbox_receive(&c->inbox, message->ticket);
    if (verdict == INBOX_SERVE) {
        c->patience = message->patience > 0 ? message->patience : c->patience;
        c->is_sharded |= message->type == MESSAGE_CONVENE;
        line_pass(c->line->courier.messages, COPY(message, 1));
        *message = (Message){0};
    }
    return verdict == INBOX_REPEAT_REPLY ? send_message(c, c->last_reply, err) : OK;
}

static Status receive(Courier *c, Error *err)
{
    Message message;
    Status status = transport_receive(c->transport, NULL, &message, err);
    if (status == BAD_INPUT)
        return error_wrap(status, err, "troupe " TROUPE_VERSION " cannot join %s", c->target);
    if (status)
        return OK; /* As if it had been lost. */
    if (c->warned)
        log_info("the run answers again");
    c->heard = true;
    c->warned = false;
    c->silence = 0;
    status = take_message(c, &message, err);
    message_free(&message);
    return status;
}

static Status forward(Courier *c, Error *err)
{
    Message *message;
    if (!line_take(c->line->courier.messages, &message))
        return failure(err, "the working thread has gone");
    if (!message)
        return OK;
    if (message->type != MESSAGE_REPLY) {
        Status status = send_message(c, message, err);
        message_discard(message);
        return status;
    }
    message_discard(c->last_reply);
    c->last_reply = message;
    c->inbox.answered = message->ticket == c->inbox.ticket;
    c->served += message->status == OK && (message->parts || message->flops > 0);
    return send_message(c, message, err);
}

static Status heed_interrupts(Courier *c, Error *err)
{
    bool must_stay = c->inbox.ticket && (c->hello.role == POLICY || c->hello.role == CRITIC);
    if (*c->interrupts > 1 && must_stay)
        return failure(err, "quit; the run will go back to its last checkpoint");
    if (*c->interrupts > 1 && c->inbox.ticket)
        return failure(err, "quit without draining; the run will hand its work to another");
    if (!*c->interrupts || c->leaving || c->stays)
        return OK;
    if ((c->stays = must_stay)) {
        log_info("staying, as the run needs this actor to save; `troupe stop` ends the run, and "
                 "another signal quits at once");
        return OK;
    }
    c->leaving = true;
    c->done = !c->inbox.ticket;
    if (!c->done)
        log_info("finishing its work and leaving; Ctrl-C again quits at once");
    return send_heartbeat(c, err);
}

static Status check_entry(Courier *c, const char *trouble, Error *err)
{
    if (trouble && (transport_is_refused(c->transport) || c->silence > TROUBLE_SECONDS))
        return bad_input(err, "cannot join %s: %s", c->target, trouble);
    if (c->silence > ENTRY_SECONDS)
        return bad_input(err, "cannot join %s: it has not answered in %.0f s", c->target,
                         ENTRY_SECONDS);
    return OK;
}

static Status bear_silence(Courier *c, Error *err)
{
    if (c->silence > LOOK_SECONDS)
        follow_run(c);
    const char *trouble = c->transport ? transport_trouble(c->transport) : NULL;
    if (!c->heard && !c->was_in)
        return check_entry(c, trouble, err);
    const char *cause = trouble ? trouble : "it does not answer";
    if (c->silence > SILENCE_SECONDS)
        return failure(err, "gave up on the run after %.0f minutes of silence: %s",
                       SILENCE_SECONDS / 60, cause);
    if (c->leaving && c->silence > LEAVE_SECONDS) {
        log_info("left the run, which is silent");
        c->done = true;
    } else if (c->silence > WARN_SECONDS && !c->warned) {
        log_warning("lost touch with the run (%s); waiting up to %.0f minutes for it", cause,
                    SILENCE_SECONDS / 60);
        c->warned = true;
    }
    return OK;
}

static Status check_connection(Courier *c, Error *err)
{
    const char *trouble = transport_trouble(c->transport);
    c->cut_off_for = trouble ? c->cut_off_for + HEARTBEAT_SECONDS : 0;
    if (c->cut_off_for > (c->line->remote ? c->patience : GONE_SECONDS))
        return failure(err, "the scheduler at %s has gone: %s", c->target, trouble);
    return OK;
}

static Status wait_and_carry(Courier *c, double seconds, Error *err)
{
    int worker = c->line->courier.messages;
    Readiness ready = c->transport ? transport_wait(c->transport, worker, seconds)
                                   : (Readiness){.other = line_has_message(worker, seconds)};
    if (ready.other)
        TRY(forward(c, err));
    return ready.message ? receive(c, err) : OK;
}

Status courier_connect(Courier *c, Error *err)
{
    c->patience = c->is_guest ? 0 : FIRST_PATIENCE;
    if (!c->was_in || !is_folder(c->target))
        return open_transport(c, err);
    follow_run(c);
    return OK;
}

Status courier_run(Courier *c, Error *err)
{
    c->began = clock_seconds();
    for (double next_heartbeat = 0; !c->done;) {
        TRY(heed_interrupts(c, err));
        if (!c->done && clock_seconds() >= next_heartbeat) {
            TRY(send_heartbeat(c, err));
            next_heartbeat = clock_seconds() + HEARTBEAT_SECONDS;
            TRY(c->patience > 0 ? check_connection(c, err) : bear_silence(c, err));
            /* Counted in beats, so that a pause of this process is not held against the run. */
            c->silence += HEARTBEAT_SECONDS;
        }
        if (!c->done)
            TRY(wait_and_carry(c, MAX(next_heartbeat - clock_seconds(), 0), err));
    }
    return OK;
}

bool courier_worker_is_busy(const Courier *c)
{
    return c->inbox.ticket && !c->inbox.answered;
}

void courier_release(Courier *c)
{
    if (c->transport && c->leaving)
        transport_flush(c->transport, HEARTBEAT_SECONDS);
    transport_close(c->transport);
    text_free(&c->address);
    message_discard(c->last_reply);
}
