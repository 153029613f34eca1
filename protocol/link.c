#include "protocol/link.h"

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "protocol/sockets.h"

static const char MONITOR[] = "inproc://link";
static const double REDIAL_SECONDS = 0.5;

static bool set_key(void *socket, int option, const unsigned char *key)
{
    return zmq_setsockopt(socket, option, key, CURVE_KEY_BYTES) == 0;
}

/* Pings find a dead connection behind a tunnel, whose near end acknowledges everything. Any frame
 * counts as an answer. Only clients ping: ZeroMQ 4.3 can abort if a ROUTER pings a connection that
 * a newer one has replaced. */
static bool prepare_tcp(void *socket, const RunKeys *keys, bool ipv6)
{
    return set_key(socket, ZMQ_CURVE_SERVERKEY, keys->server.public_key) &&
           set_key(socket, ZMQ_CURVE_PUBLICKEY, keys->client.public_key) &&
           set_key(socket, ZMQ_CURVE_SECRETKEY, keys->client.secret_key) &&
           socket_set(socket, ZMQ_IPV6, ipv6) && socket_set(socket, ZMQ_CONNECT_TIMEOUT, 2000) &&
           socket_set(socket, ZMQ_RECONNECT_IVL_MAX, 500) &&
           socket_set(socket, ZMQ_HEARTBEAT_IVL, 1000) &&
           socket_set(socket, ZMQ_HEARTBEAT_TIMEOUT, 10000);
}

bool link_open(Link *out, void *context, const char *url, const void *routing_id, size_t id_bytes,
               const RunKeys *keys, bool ipv6)
{
    *out = (Link){.socket = socket_open(context, ZMQ_DEALER, keys != NULL),
                  .monitor = socket_open(context, ZMQ_PAIR, false),
                  .url = string_copy(url),
                  .tcp = keys != NULL};
    /* A full monitor would block ZeroMQ's own thread. */
    return out->socket && out->monitor && socket_set(out->monitor, ZMQ_RCVHWM, 0) &&
           zmq_socket_monitor(out->socket, MONITOR, ZMQ_EVENT_ALL) == 0 &&
           zmq_connect(out->monitor, MONITOR) == 0 &&
           zmq_setsockopt(out->socket, ZMQ_ROUTING_ID, routing_id, id_bytes) == 0 &&
           (!keys || prepare_tcp(out->socket, keys, ipv6)) && zmq_connect(out->socket, url) == 0;
}

static void note_event(Link *link, uint16_t event, uint32_t value)
{
    switch (event) {
    case ZMQ_EVENT_HANDSHAKE_SUCCEEDED:
        link->connected = true;
        link->failed = false;
        link->refusals = 0;
        break;
    case ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL: /* A server that cannot decrypt just hangs up. */
        link->refusals = value == EPIPE || value == ECONNRESET ? link->refusals + 1 : 0;
        break;
    case ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL:
    case ZMQ_EVENT_HANDSHAKE_FAILED_AUTH: link->refusals++; break;
    case ZMQ_EVENT_CLOSED: link->refusals = 0; break; /* An attempt to connect failed. */
    case ZMQ_EVENT_DISCONNECTED:
        link->connected = false;
        link->failed = true;
        link->dropped_at = clock_seconds();
        break;
    case ZMQ_EVENT_CONNECT_RETRIED:
        link->failed = true;
        link->dropped_at = 0;
        break;
    default: break;
    }
}

static void read_events(Link *link)
{
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    while (frame_receive(link->monitor, &frame)) {
        uint16_t event;
        uint32_t value;
        if (zmq_msg_more(&frame) && zmq_msg_size(&frame) == sizeof event + sizeof value) {
            memcpy(&event, zmq_msg_data(&frame), sizeof event);
            memcpy(&value, (char *)zmq_msg_data(&frame) + sizeof event, sizeof value);
            note_event(link, event, value);
        }
    }
    zmq_msg_close(&frame);
}

void link_update(Link *link)
{
    read_events(link);
    /* After bytes that it cannot make sense of, ZeroMQ gives up for good. */
    if (link->dropped_at && clock_seconds() > link->dropped_at + REDIAL_SECONDS) {
        zmq_disconnect(link->socket, link->url);
        link->dropped_at = zmq_connect(link->socket, link->url) == 0 ? 0 : clock_seconds();
    }
    if (link->held.length && (link->connected || !link->tcp)) {
        frames_send(link->socket, &link->held, link->tcp);
        text_free(&link->held);
    }
}

/* While TCP is down only the newest message waits. ZMQ_IMMEDIATE would also stop a pile from
 * growing, but it discards what has arrived and is unread, such as the scheduler's last word. */
void link_send(Link *link, Text *bytes)
{
    link_update(link);
    text_free(&link->held);
    link->held = *bytes;
    *bytes = (Text){0};
    link_update(link);
}

/* One or two may be a scheduler that is exiting. */
bool link_is_refused(const Link *link)
{
    return link->tcp && link->refusals >= 3;
}

const char *link_trouble(const Link *link)
{
    if (link_is_refused(link))
        return "the handshake was refused: the key is not this run's, or no run is behind that "
               "port";
    return link->failed ? "nothing listens there, or it cannot be reached" : NULL;
}

void link_close(Link *link)
{
    if (link->socket)
        zmq_socket_monitor(link->socket, NULL, 0);
    socket_close(link->monitor);
    socket_close(link->socket);
    text_free(&link->held);
    free(link->url);
    *link = (Link){0};
}
