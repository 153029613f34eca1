/* The scheduler's TCP socket, and the handler that checks each client's key. Without the handler,
 * CURVE would admit whoever knows the server's public key. */
#pragma once

#include "base/text.h"
#include "protocol/key.h"

/* {0} does not listen. */
typedef struct {
    void *socket, *handler;
    RunKeys keys;
    StringList asked, bound; /* In pairs. */
} Listener;

/* As transport_listen. */
Status listener_add(Listener *listener, void *context, const char *address, const char *key_file,
                    char **bound, Error *err);
/* Call when `handler` has input. */
void listener_check_client(Listener *listener);
void listener_close(Listener *listener);
