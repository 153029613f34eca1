/* Messages over ZeroMQ: the scheduler binds ROUTERs, actors and commands connect DEALERs. One
 * thread each. */
#pragma once

#include "protocol/message.h"

typedef struct Transport Transport;

/* Chosen by the client, with peer_random(). Unique in a run, and never 0. */
typedef uint64_t PeerId;

PeerId peer_random(void);
/* The bound side marks the ids that come by TCP, so that none can equal a local one. */
bool peer_is_remote(PeerId peer);

/* The private socket, ipc://PATH, which only its folder's permissions protect. */
Status transport_bind(Transport **out, const char *address, Error *err);
Status transport_connect(Transport **out, const char *address, PeerId self, Error *err);

/* Has a bound transport also serve those who hold the key, over encrypted TCP. `address` is
 * HOST:PORT, where the host may be `*` and the port 0. Makes `key_file` if it is missing. The
 * caller frees *bound, which is what others should dial. Safe to repeat; a further address is
 * added. After a failure the transport works as before. */
Status transport_listen(Transport *transport, const char *address, const char *key_file,
                        char **bound, Error *err);
/* Returns at once, and keeps connecting and reconnecting for as long as it is waited on. */
Status transport_dial(Transport **out, const char *address, const char *key_file, PeerId self,
                      Error *err);
/* Why a client is not getting through; NULL if it is, or while its first attempt lasts. */
const char *transport_trouble(Transport *transport);
/* Whether that trouble is a wrong key, or something else that waiting is unlikely to mend. */
bool transport_is_refused(Transport *transport);

/* Has transport_close wait up to this long for messages that have yet to leave. */
void transport_flush(Transport *transport, double seconds);
void transport_close(Transport *transport); /* Accepts NULL. */

/* Never blocks. A message that cannot leave is lost, as it could be on any network; only one that
 * is too large is an error. While a client's TCP is down, only its newest message is kept. A
 * client's `peer` is ignored. */
Status transport_send(Transport *transport, PeerId peer, const Message *message, Error *err);

typedef struct {
    bool message, other;
} Readiness;

/* Waits for a message, for input on `other_fd` (-1: none), for a signal or for the time to pass.
 * Clients' keys are checked only in here. */
Readiness transport_wait(Transport *transport, int other_fd, double seconds);
/* Takes a waiting message; FAILED if there is none or it is malformed. BAD_INPUT means another
 * protocol version: *peer is set, and any message sent back fails there in the same way. `peer` may
 * be NULL. */
Status transport_receive(Transport *transport, PeerId *peer, Message *out, Error *err);
