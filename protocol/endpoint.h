/* TCP addresses as users write them: HOST:PORT, with or without tcp://. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

typedef struct {
    char text[256];
} HostName;

HostName this_host(void);

typedef struct {
    HostName host;   /* As written, without brackets. */
    HostName number; /* What it resolves to; IPv4 if there is a choice. */
    int port;
    bool ipv6, wildcard, loopback;
} Endpoint;

/* Whether it has the form of an address, rather than of a path. */
bool is_endpoint(const char *text);
Status endpoint_resolve(Endpoint *out, const char *address, Error *err);
/* "PREFIXhost:port", with brackets around an IPv6 number. The caller frees it. */
char *endpoint_format(const char *prefix, const char *host, int port);
