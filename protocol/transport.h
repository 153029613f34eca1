/* Messages over ZeroMQ: the scheduler binds a ROUTER, actors connect DEALERs. One thread each. */
#pragma once

#include "protocol/message.h"

typedef struct Transport Transport;

/* Chosen by the actor; unique in a run. */
typedef uint64_t PeerId;

Status transport_bind(Transport **out, const char *address, Error *err);
Status transport_connect(Transport **out, const char *address, PeerId self, Error *err);
void transport_close(Transport *transport); /* Accepts NULL. */

/* Never blocks. A message that cannot leave is lost, as it could be on any network; only one that
 * is too large is an error. An actor's `peer` is ignored. */
Status transport_send(Transport *transport, PeerId peer, const Message *message, Error *err);

typedef struct {
    bool message, other;
} Readiness;

/* Waits for a message, for input on `other_fd` (-1: none), for a signal or for the time to pass. */
Readiness transport_wait(Transport *transport, int other_fd, double seconds);
/* Takes the waiting message. `peer` may be NULL. */
Status transport_receive(Transport *transport, PeerId *peer, Message *out, Error *err);
