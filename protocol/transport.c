#include "protocol/transport.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "protocol/endpoint.h"
#include "protocol/link.h"
#include "protocol/listener.h"
#include "protocol/sockets.h"

static const PeerId REMOTE_BIT = 1ULL << 63, RANDOM_BIT = 1ULL << 62;
static const double LINK_UPDATE_SECONDS = 0.25;

/* Has either `local`, and perhaps a listener, or a link. */
struct Transport {
    void *context, *local;
    Listener listener;
    bool remote_first; /* The two sockets take turns. */
    Link link;
};

/* ZeroMQ reserves routing ids that start with a zero byte. */
typedef struct {
    char tag, id[sizeof(PeerId)];
} RoutingId;

static RoutingId routing_id(PeerId peer)
{
    RoutingId routing = {.tag = 'a'};
    peer &= ~REMOTE_BIT;
    memcpy(routing.id, &peer, sizeof peer);
    return routing;
}

PeerId peer_random(void)
{
    PeerId bits;
    if (getentropy(&bits, sizeof bits) != 0)
        bits = random_bits((uint64_t)getpid(), (uint64_t)(unix_seconds() * 1e6));
    return (bits | RANDOM_BIT) & ~REMOTE_BIT;
}

bool peer_is_remote(PeerId peer)
{
    return peer & REMOTE_BIT;
}

static Transport *new_transport(void)
{
    Transport *transport = NEW(Transport, 1);
    transport->context = zmq_ctx_new();
    return transport;
}

static Status abandon(Transport *transport, const char *verb, const char *address, Error *err)
{
    error_set(err, "cannot %s %s: %s", verb, address, zmq_strerror(zmq_errno()));
    transport_close(transport);
    return FAILED;
}

static Status check_private(const char *address, Error *err)
{
    return starts_with(address, "ipc://") ? OK : bad_input(err, "%s is no private socket", address);
}

Status transport_bind(Transport **out, const char *address, Error *err)
{
    TRY(check_private(address, err));
    Transport *transport = new_transport();
    transport->local = socket_open(transport->context, ZMQ_ROUTER, false);
    if (!transport->local || zmq_bind(transport->local, address) != 0)
        return abandon(transport, "listen on", address, err);
    *out = transport;
    return OK;
}

static Status open_client(Transport **out, const char *url, PeerId self, const RunKeys *keys,
                          bool ipv6, Error *err)
{
    Transport *transport = new_transport();
    RoutingId routing = routing_id(self);
    if (!link_open(&transport->link, transport->context, url, &routing, sizeof routing, keys, ipv6))
        return abandon(transport, "connect to", url, err);
    *out = transport;
    return OK;
}

Status transport_connect(Transport **out, const char *address, PeerId self, Error *err)
{
    TRY(check_private(address, err));
    return open_client(out, address, self, NULL, false, err);
}

Status transport_listen(Transport *transport, const char *address, const char *key_file,
                        char **bound, Error *err)
{
    return listener_add(&transport->listener, transport->context, address, key_file, bound, err);
}

Status transport_dial(Transport **out, const char *address, const char *key_file, PeerId self,
                      Error *err)
{
    Endpoint endpoint;
    RunKeys keys;
    TRY(endpoint_resolve(&endpoint, address, err));
    if (endpoint.port == 0 || string_is(endpoint.host.text, "*"))
        return bad_input(err, "%s is for listening; `troupe status` shows the address to join",
                         address);
    if (!key_file)
        return bad_input(err, "%s needs --key-file, a copy of the run's cluster.key", address);
    TRY(key_file_read(key_file, &keys, err));
    /* By name, so that each attempt looks it up afresh. */
    char *url = endpoint_format("tcp://", endpoint.host.text, endpoint.port);
    Status status = open_client(out, url, self, &keys, endpoint.ipv6, err);
    free(url);
    return status;
}

const char *transport_trouble(Transport *transport)
{
    if (transport->link.socket)
        link_update(&transport->link);
    return link_trouble(&transport->link);
}

bool transport_is_refused(Transport *transport)
{
    return transport_trouble(transport) && link_is_refused(&transport->link);
}

void transport_flush(Transport *transport, double seconds)
{
    void *sockets[] = {transport->local, transport->listener.socket,
                       transport_trouble(transport) ? NULL : transport->link.socket};
    for (size_t i = 0; i < LENGTH(sockets); i++)
        if (sockets[i])
            socket_set(sockets[i], ZMQ_LINGER, (int)(MAX(seconds, 0) * 1000));
}

void transport_close(Transport *transport)
{
    if (!transport)
        return;
    socket_close(transport->local);
    listener_close(&transport->listener);
    link_close(&transport->link);
    while (zmq_ctx_term(transport->context) != 0 && zmq_errno() == EINTR)
        ;
    free(transport);
}

Status transport_send(Transport *transport, PeerId peer, const Message *message, Error *err)
{
    Text bytes = message_encode(message);
    RoutingId routing = routing_id(peer);
    void *router = peer_is_remote(peer) ? transport->listener.socket : transport->local;
    Status status = OK;
    if (bytes.length > MAX_MESSAGE_BYTES)
        status = failure(err, "a batch takes %zu bytes, and a message holds %d; lower batch_size",
                         bytes.length, MAX_MESSAGE_BYTES);
    else if (transport->link.socket)
        link_send(&transport->link, &bytes);
    else if (router && frame_send(router, &routing, sizeof routing, true))
        frames_send(router, &bytes, peer_is_remote(peer));
    text_free(&bytes);
    return status;
}

Readiness transport_wait(Transport *transport, int other_fd, double seconds)
{
    enum { OTHER, MAIN, HELPER, REMOTE };
    Link *link = &transport->link;
    Listener *listener = &transport->listener;
    zmq_pollitem_t items[] = {
        [OTHER] = {NULL, other_fd, ZMQ_POLLIN, 0},
        [MAIN] = {link->socket ? link->socket : transport->local, -1, ZMQ_POLLIN, 0},
        [HELPER] = {link->socket ? link->monitor : listener->handler, -1, ZMQ_POLLIN, 0},
        [REMOTE] = {listener->socket, -1, ZMQ_POLLIN, 0}};
    int first = other_fd < 0 ? MAIN : OTHER;
    int last = listener->socket ? REMOTE : link->socket ? HELPER : MAIN;
    Readiness ready = {0};
    double deadline = clock_seconds() + seconds;
    do {
        double left = fmin(deadline - clock_seconds(), link->socket ? LINK_UPDATE_SECONDS : 3600);
        if (zmq_poll(items + first, last - first + 1, (long)ceil(fmax(left, 0) * 1000)) < 0)
            break;
        if (link->socket)
            link_update(link);
        else if (items[HELPER].revents)
            listener_check_client(listener);
        ready.message = items[MAIN].revents || items[REMOTE].revents;
        ready.other = items[OTHER].revents;
    } while (!ready.message && !ready.other && clock_seconds() < deadline);
    return ready;
}

/* Takes the first frame of a ROUTER's message. *peer stays 0 if it is no id of ours. */
static bool receive_sender(void *router, bool remote, PeerId *peer)
{
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    bool received = router && frame_receive(router, &frame);
    if (received && zmq_msg_size(&frame) == sizeof(RoutingId)) {
        const RoutingId *routing = zmq_msg_data(&frame);
        PeerId id;
        memcpy(&id, routing->id, sizeof id);
        if (routing->tag == routing_id(0).tag && !peer_is_remote(id))
            *peer = remote ? id | REMOTE_BIT : id;
    }
    zmq_msg_close(&frame);
    return received;
}

static bool receive_routed(Transport *transport, PeerId *peer, Text *bytes)
{
    for (int turn = 0; turn < 2; turn++) {
        bool remote = transport->remote_first;
        void *router = remote ? transport->listener.socket : transport->local;
        transport->remote_first = !remote;
        if (receive_sender(router, remote, peer))
            return frames_receive(router, bytes, remote) && *peer;
    }
    return false;
}

Status transport_receive(Transport *transport, PeerId *peer, Message *out, Error *err)
{
    *out = (Message){0};
    PeerId sender = 0;
    Text bytes = {0};
    Link *link = &transport->link;
    bool whole = link->socket ? frames_receive(link->socket, &bytes, link->tcp)
                              : receive_routed(transport, &sender, &bytes);
    Status status = whole ? message_decode(out, bytes.data, bytes.length, err)
                          : failure(err, "bad message: its frames are missing or malformed");
    if (peer)
        *peer = sender;
    text_free(&bytes);
    return status;
}
