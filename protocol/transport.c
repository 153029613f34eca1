#include "protocol/transport.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

#include "base/memory.h"

struct Transport {
    void *context, *socket;
    bool routes;
};

/* ZeroMQ reserves routing ids that start with a zero byte. */
typedef struct {
    char tag, id[sizeof(PeerId)];
} RoutingId;

static RoutingId routing_id(PeerId peer)
{
    RoutingId routing = {.tag = 'a'};
    memcpy(routing.id, &peer, sizeof peer);
    return routing;
}

static bool start_socket(Transport *transport, const char *address, PeerId self)
{
    int64_t max_bytes = MAX_MESSAGE_BYTES;
    int linger_ms = 0;
    RoutingId routing = routing_id(self);
    void *socket = zmq_socket(transport->context, transport->routes ? ZMQ_ROUTER : ZMQ_DEALER);
    transport->socket = socket;
    if (!socket || zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &max_bytes, sizeof max_bytes) != 0 ||
        zmq_setsockopt(socket, ZMQ_LINGER, &linger_ms, sizeof linger_ms) != 0)
        return false;
    if (transport->routes)
        return zmq_bind(socket, address) == 0;
    return zmq_setsockopt(socket, ZMQ_ROUTING_ID, &routing, sizeof routing) == 0 &&
           zmq_connect(socket, address) == 0;
}

static Status open_transport(Transport **out, bool routes, const char *address, PeerId self,
                             Error *err)
{
    Transport *transport = NEW(Transport, 1);
    *transport = (Transport){.context = zmq_ctx_new(), .routes = routes};
    if (start_socket(transport, address, self)) {
        *out = transport;
        return OK;
    }
    error_set(err, "cannot %s %s: %s", routes ? "listen on" : "connect to", address,
              zmq_strerror(zmq_errno()));
    transport_close(transport);
    return FAILED;
}

Status transport_bind(Transport **out, const char *address, Error *err)
{
    return open_transport(out, true, address, 0, err);
}

Status transport_connect(Transport **out, const char *address, PeerId self, Error *err)
{
    return open_transport(out, false, address, self, err);
}

void transport_close(Transport *transport)
{
    if (!transport)
        return;
    zmq_close(transport->socket);
    while (zmq_ctx_term(transport->context) != 0 && zmq_errno() == EINTR)
        ;
    free(transport);
}

static void send_frame(Transport *transport, const void *bytes, size_t length, int flags)
{
    while (zmq_send(transport->socket, bytes, length, flags | ZMQ_DONTWAIT) < 0 &&
           zmq_errno() == EINTR)
        ;
}

Status transport_send(Transport *transport, PeerId peer, const Message *message, Error *err)
{
    Text bytes = message_encode(message);
    RoutingId routing = routing_id(peer);
    Status status = OK;
    if (bytes.length > MAX_MESSAGE_BYTES) {
        status = failure(err, "a batch takes %zu bytes, and a message holds %d; lower batch_size",
                         bytes.length, MAX_MESSAGE_BYTES);
    } else {
        if (transport->routes)
            send_frame(transport, &routing, sizeof routing, ZMQ_SNDMORE);
        send_frame(transport, bytes.data, bytes.length, 0);
    }
    text_free(&bytes);
    return status;
}

Readiness transport_wait(Transport *transport, int other_fd, double seconds)
{
    zmq_pollitem_t items[] = {{.socket = transport->socket, .events = ZMQ_POLLIN},
                              {.fd = other_fd, .events = ZMQ_POLLIN}};
    if (zmq_poll(items, other_fd < 0 ? 1 : 2, (long)(MAX(seconds, 0) * 1000) + 1) <= 0)
        return (Readiness){0};
    return (Readiness){items[0].revents != 0, items[1].revents != 0};
}

/* Returns whether more frames follow. */
static bool receive_frame(Transport *transport, zmq_msg_t *frame)
{
    while (zmq_msg_recv(frame, transport->socket, ZMQ_DONTWAIT) < 0 && zmq_errno() == EINTR)
        ;
    return zmq_msg_more(frame);
}

Status transport_receive(Transport *transport, PeerId *peer, Message *out, Error *err)
{
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    RoutingId routing = {0};
    if (transport->routes && receive_frame(transport, &frame) &&
        zmq_msg_size(&frame) == sizeof routing)
        memcpy(&routing, zmq_msg_data(&frame), sizeof routing);
    if (peer)
        memcpy(peer, routing.id, sizeof *peer);
    while (receive_frame(transport, &frame)) /* Only the last frame counts. */
        ;
    Status status = message_decode(out, zmq_msg_data(&frame), zmq_msg_size(&frame), err);
    zmq_msg_close(&frame);
    return status;
}
