#include "protocol/sockets.h"

#include <errno.h>

#include "base/memory.h"
#include "protocol/message.h"

enum { CURVE_OVERHEAD_BYTES = 64, HANDSHAKE_MS = 10000, UNACKNOWLEDGED_MS = 5000 };

bool socket_set(void *socket, int option, int value)
{
    return zmq_setsockopt(socket, option, &value, sizeof value) == 0;
}

/* The kernel ends a connection whose data or probes go unacknowledged, which a busy link's do not.
 * Otherwise TCP's doubling pauses would outlast a partition by as long again. Input has no high
 * water mark because ZeroMQ 4.3 aborts if a ping meets a broken connection that it has paused. */
static bool tune_tcp(void *socket)
{
    return socket_set(socket, ZMQ_TCP_MAXRT, UNACKNOWLEDGED_MS) &&
           socket_set(socket, ZMQ_TCP_KEEPALIVE, 1) &&
           socket_set(socket, ZMQ_TCP_KEEPALIVE_IDLE, 2) &&
           socket_set(socket, ZMQ_TCP_KEEPALIVE_INTVL, 1) &&
           socket_set(socket, ZMQ_HANDSHAKE_IVL, HANDSHAKE_MS) && socket_set(socket, ZMQ_RCVHWM, 0);
}

void *socket_open(void *context, int type, bool tcp)
{
    int64_t max_bytes = tcp ? TCP_FRAME_BYTES + CURVE_OVERHEAD_BYTES : MAX_MESSAGE_BYTES;
    void *socket = zmq_socket(context, type);
    if (socket && socket_set(socket, ZMQ_LINGER, 0) &&
        zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &max_bytes, sizeof max_bytes) == 0 &&
        (type != ZMQ_ROUTER || socket_set(socket, ZMQ_ROUTER_HANDOVER, 1)) &&
        (!tcp || tune_tcp(socket)))
        return socket;
    socket_close(socket);
    return NULL;
}

void socket_close(void *socket)
{
    if (socket)
        zmq_close(socket);
}

bool frame_send(void *socket, const void *bytes, size_t length, bool more)
{
    while (zmq_send(socket, bytes, length, ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0)) < 0)
        if (zmq_errno() != EINTR)
            return false;
    return true;
}

bool frame_receive(void *socket, zmq_msg_t *frame)
{
    while (zmq_msg_recv(frame, socket, ZMQ_DONTWAIT) < 0)
        if (zmq_errno() != EINTR)
            return false;
    return true;
}

void frames_send(void *socket, const Text *bytes, bool tcp)
{
    size_t step = tcp ? TCP_FRAME_BYTES : bytes->length;
    for (size_t at = 0; at < bytes->length; at += step) {
        size_t left = bytes->length - at;
        /* Once it has a first frame, the socket expects the others, if only to drop them. */
        if (!frame_send(socket, bytes->data + at, MIN(step, left), left > step) && at == 0)
            return;
    }
}

bool frames_receive(void *socket, Text *out, bool tcp)
{
    *out = (Text){0};
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    bool sound = true, more = true;
    while (more && frame_receive(socket, &frame)) {
        size_t size = zmq_msg_size(&frame);
        more = zmq_msg_more(&frame);
        sound = sound && size <= MAX_MESSAGE_BYTES - out->length &&
                (!more || (tcp && size == TCP_FRAME_BYTES));
        if (sound)
            text_append(out, zmq_msg_data(&frame), size);
    }
    zmq_msg_close(&frame);
    return sound && !more;
}
