/* The main thread computes. A second owns the socket and sends heartbeats, so that a long request
 * does not look like death. They pass each other Message pointers over a socket pair. */
#include "actors/roles/serve.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "actors/roles/actor.h"
#include "base/log.h"
#include "protocol/inbox.h"
#include "protocol/transport.h"

static const double HEARTBEAT_SECONDS = 0.25;

typedef struct {
    Transport *transport;
    int worker; /* This thread's end of the pair. */
    Inbox inbox;
    Message *last_reply;
    Status status;
    Error err;
} Courier;

static void discard(Message *message)
{
    if (message)
        message_free(message);
    free(message);
}

static void hand_over(int fd, Message *message)
{
    void *pointer = message;
    if (send(fd, &pointer, sizeof pointer, MSG_NOSIGNAL) != sizeof pointer)
        discard(message);
} // NOLINT(clang-analyzer-unix.Malloc): the other thread owns it now.

/* NULL once the other thread has hung up. */
static Message *take_over(int fd)
{
    void *pointer;
    ssize_t length;
    while ((length = recv(fd, &pointer, sizeof pointer, 0)) < 0 && errno == EINTR)
        ;
    return length == sizeof pointer ? pointer : NULL;
}

static Status receive_request(Courier *c, bool *stop)
{
    Message request;
    TRY(transport_receive(c->transport, NULL, &request, &c->err));
    *stop = request.type == MESSAGE_STOP;
    InboxVerdict verdict = *stop ? INBOX_IGNORE : inbox_receive(&c->inbox, request.ticket);
    if (verdict == INBOX_SERVE) {
        hand_over(c->worker, COPY(&request, 1));
        return OK;
    }
    message_free(&request);
    return verdict == INBOX_IGNORE ? OK : transport_send(c->transport, 0, c->last_reply, &c->err);
}

static Status forward_reply(Courier *c)
{
    Message *message = take_over(c->worker);
    if (!message)
        return failure(&c->err, "the working thread has gone");
    if (message->type != MESSAGE_REPLY) {
        message->ticket = c->inbox.ticket;
        Status status = transport_send(c->transport, 0, message, &c->err);
        discard(message);
        return status;
    }
    discard(c->last_reply);
    c->last_reply = message;
    c->inbox.answered = c->last_reply->ticket == c->inbox.ticket;
    return transport_send(c->transport, 0, c->last_reply, &c->err);
}

static Status carry_messages(Courier *c)
{
    double next_heartbeat = 0;
    for (bool stop = false; !stop;) {
        if (clock_seconds() >= next_heartbeat) {
            Message heartbeat = {.type = MESSAGE_HEARTBEAT,
                                 .ticket = c->inbox.ticket,
                                 .answered = c->inbox.answered,
                                 .progress = kernel_launches};
            TRY(transport_send(c->transport, 0, &heartbeat, &c->err));
            next_heartbeat = clock_seconds() + HEARTBEAT_SECONDS;
        }
        Readiness ready = transport_wait(c->transport, c->worker, next_heartbeat - clock_seconds());
        if (ready.other)
            TRY(forward_reply(c));
        if (ready.message)
            TRY(receive_request(c, &stop));
    }
    return OK;
}

static void *run_courier(void *courier)
{
    Courier *c = courier;
    c->status = carry_messages(c);
    shutdown(c->worker, SHUT_RDWR);
    discard(c->last_reply);
    return NULL;
}

static void work(Role role, int courier)
{
    Actor actor = {.role = role, .tell = hand_over, .listener = courier};
    for (Message *request; (request = take_over(courier));) {
        Message *reply = NEW(Message, 1);
        actor_handle(&actor, request, reply);
        hand_over(courier, reply);
        discard(request);
    }
    actor_release(&actor);
}

static Status serve_connected(Role role, Courier *courier, Error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0)
        return failure(err, "cannot create a socket pair: %s", strerror(errno));
    courier->worker = pair[0];
    pthread_t thread;
    int refusal = pthread_create(&thread, NULL, run_courier, courier);
    if (refusal) {
        courier->status = failure(&courier->err, "cannot start a thread: %s", strerror(refusal));
    } else {
        work(role, pair[1]);
        pthread_join(thread, NULL);
    }
    close(pair[0]);
    close(pair[1]);
    *err = courier->err;
    return courier->status;
}

Status actor_serve(Role role, const char *address, Error *err)
{
    Courier courier = {0};
    TRY(transport_connect(&courier.transport, address, (PeerId)getpid(), err));
    Status status = serve_connected(role, &courier, err);
    transport_close(courier.transport);
    return status;
}
