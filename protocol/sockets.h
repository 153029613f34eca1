/* ZeroMQ sockets, and how a message lies on them. */
#pragma once

#include <zmq.h>

#include "base/text.h"

/* ZeroMQ allocates for the size that a frame declares, even before its sender has shown a key. So
 * over TCP a message is cut into frames of this size, and the last holds the rest. */
enum { TCP_FRAME_BYTES = 64 << 10 };

/* NULL on failure. */
void *socket_open(void *context, int type, bool tcp);
void socket_close(void *socket); /* Accepts NULL. */
bool socket_set(void *socket, int option, int value);

/* None of these blocks. */
bool frame_send(void *socket, const void *bytes, size_t length, bool more);
bool frame_receive(void *socket, zmq_msg_t *frame);
void frames_send(void *socket, const Text *bytes, bool tcp);
/* Takes the rest of a message, whatever it holds. False if there is none, if it is too large, or if
 * it is not cut as frames_send does. Free *out in any case. */
bool frames_receive(void *socket, Text *out, bool tcp);
