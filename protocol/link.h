/* A client's connection to the scheduler, which it watches and renews. */
#pragma once

#include "base/text.h"
#include "protocol/key.h"

typedef struct {
    void *socket, *monitor;
    char *url;
    bool tcp, connected, failed;
    int refusals;      /* Handshakes in a row that the other side broke off. */
    double dropped_at; /* 0 unless the connection has ended and ZeroMQ is not trying again. */
    Text held;
} Link;

/* `keys` is NULL for a private socket. Close *out even after a failure. */
bool link_open(Link *out, void *context, const char *url, const void *routing_id, size_t id_bytes,
               const RunKeys *keys, bool ipv6);
/* Call when `monitor` has input, and otherwise every second or so. */
void link_update(Link *link);
/* Takes the bytes. */
void link_send(Link *link, Text *bytes);
bool link_is_refused(const Link *link);
const char *link_trouble(const Link *link);
void link_close(Link *link);
