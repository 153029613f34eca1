#include "protocol/endpoint.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

static const char SCHEME[] = "tcp://";

HostName this_host(void)
{
    HostName name = {0};
    if (gethostname(name.text, sizeof name.text - 1) != 0 || !name.text[0])
        return (HostName){"localhost"};
    return name;
}

bool is_endpoint(const char *text)
{
    return starts_with(text, SCHEME) || (strchr(text, ':') && !strchr(text, '/'));
}

static bool split(Endpoint *out, const char *address)
{
    const char *host = address + (starts_with(address, SCHEME) ? strlen(SCHEME) : 0);
    const char *colon = strrchr(host, ':');
    if (!colon || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")] || strlen(colon + 1) > 5)
        return false;
    out->port = (int)strtol(colon + 1, NULL, 10);
    bool brackets = host[0] == '[' && colon[-1] == ']';
    int length = (int)(colon - host) - 2 * brackets;
    snprintf(out->host.text, sizeof out->host.text, "%.*s", length, host + brackets);
    return out->port <= 65535 && length > 0 && length < (int)sizeof out->host.text &&
           !strpbrk(out->host.text, brackets ? "[]/; " : "[]/; :");
}

static void describe(Endpoint *out, const struct addrinfo *info)
{
    getnameinfo(info->ai_addr, info->ai_addrlen, out->number.text, sizeof out->number.text, NULL, 0,
                NI_NUMERICHOST);
    const char *number = out->number.text;
    out->ipv6 = info->ai_family == AF_INET6;
    out->wildcard = string_is(number, "0.0.0.0") || string_is(number, "::");
    out->loopback = starts_with(number, "127.") || string_is(number, "::1");
}

Status endpoint_resolve(Endpoint *out, const char *address, Error *err)
{
    *out = (Endpoint){0};
    if (!split(out, address))
        return bad_input(err,
                         "\"%s\" is no address; write HOST:PORT, such as node1:7000, "
                         "10.0.0.1:7000 or [fd00::1]:7000",
                         address);
    const char *host = string_is(out->host.text, "*") ? "0.0.0.0" : out->host.text;
    struct addrinfo *found;
    int problem = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (problem)
        return bad_input(err, "cannot find the host %s: %s", host, gai_strerror(problem));
    describe(out, found);
    for (const struct addrinfo *info = found; info && out->ipv6; info = info->ai_next)
        if (info->ai_family == AF_INET)
            describe(out, info);
    freeaddrinfo(found);
    return OK;
}

char *endpoint_format(const char *prefix, const char *host, int port)
{
    return strchr(host, ':') ? string_format("%s[%s]:%d", prefix, host, port)
                             : string_format("%s%s:%d", prefix, host, port);
}
