#include "protocol/listener.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "protocol/endpoint.h"
#include "protocol/sockets.h"

static const char DOMAIN[] = "troupe";

/* The frames of a request in ZeroMQ's authentication protocol. */
enum { ZAP_REQUEST_ID = 1, ZAP_MECHANISM = 5, ZAP_CLIENT_KEY, ZAP_FRAMES };

/* Each connection takes a descriptor, and the usual soft limit is 1,024. */
static void allow_many_connections(void)
{
    const rlim_t wanted = 65536;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < wanted) {
        limit.rlim_cur = MIN(limit.rlim_max, wanted);
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* The handler comes first, so that the socket never exists without it. */
static bool open_sockets(Listener *l, void *context)
{
    if (!l->handler) {
        void *handler = socket_open(context, ZMQ_REP, false);
        if (!handler || zmq_bind(handler, "inproc://zeromq.zap.01") != 0) {
            socket_close(handler);
            return false;
        }
        l->handler = handler;
    }
    if (!l->socket)
        l->socket = socket_open(context, ZMQ_ROUTER, true);
    const unsigned char *secret = l->keys.server.secret_key;
    return l->socket && socket_set(l->socket, ZMQ_CURVE_SERVER, 1) &&
           zmq_setsockopt(l->socket, ZMQ_CURVE_SECRETKEY, secret, CURVE_KEY_BYTES) == 0 &&
           zmq_setsockopt(l->socket, ZMQ_ZAP_DOMAIN, DOMAIN, strlen(DOMAIN)) == 0;
}

/* Returns 0 or the cause. A scheduler that was just killed may hold its port a moment longer. */
static int bind_port(void *socket, Endpoint *endpoint)
{
    char *url = endpoint_format("tcp://", endpoint->number.text, endpoint->port);
    socket_set(socket, ZMQ_IPV6, endpoint->ipv6);
    int cause = 0;
    for (int attempt = 0; attempt < 10; attempt++) {
        cause = zmq_bind(socket, url) == 0 ? 0 : zmq_errno();
        if (cause != EADDRINUSE && cause != EINTR)
            break;
        usleep(50000);
    }
    free(url);
    char actual[512];
    size_t size = sizeof actual;
    if (!cause && zmq_getsockopt(socket, ZMQ_LAST_ENDPOINT, actual, &size) == 0)
        endpoint->port = (int)strtol(strrchr(actual, ':') + 1, NULL, 10);
    return cause;
}

static void append(StringList *list, const char *string)
{
    list->items = alloc_resized(list->items, (size_t)list->n + 1, sizeof(char *));
    list->items[list->n++] = string_copy(string);
}

static Status take_keys(Listener *l, const char *key_file, Error *err)
{
    RunKeys keys;
    TRY(key_file_create(key_file, err));
    TRY(key_file_read(key_file, &keys, err));
    if (l->bound.n > 0 && memcmp(&keys, &l->keys, sizeof keys) != 0)
        return bad_input(err, "%s is not the key with which the run already listens", key_file);
    l->keys = keys;
    return OK;
}

Status listener_add(Listener *l, void *context, const char *address, const char *key_file,
                    char **bound, Error *err)
{
    for (int i = 0; i < l->bound.n; i++) {
        if (string_is(address, l->asked.items[i]) || string_is(address, l->bound.items[i])) {
            *bound = string_copy(l->bound.items[i]);
            return OK;
        }
    }
    Endpoint endpoint;
    TRY(endpoint_resolve(&endpoint, address, err));
    TRY(take_keys(l, key_file, err));
    if (!open_sockets(l, context))
        return failure(err, "cannot listen on %s: %s", address, zmq_strerror(zmq_errno()));
    int cause = bind_port(l->socket, &endpoint);
    if (cause)
        return bad_input(err, "cannot listen on %s: %s; %s", address, zmq_strerror(cause),
                         cause == EADDRINUSE || cause == EACCES
                             ? "choose another port, or 0 for any free one"
                             : "name an address of the run's host, or 0.0.0.0 for all of them");
    const char *host = endpoint.host.text;
    if (endpoint.loopback && !string_is(host, endpoint.number.text) &&
        !string_is(host, "localhost"))
        log_warning("%s is %s here, which other hosts cannot reach; listen on 0.0.0.0 instead",
                    host, endpoint.number.text);
    allow_many_connections();
    HostName own = this_host();
    *bound = endpoint_format("", endpoint.wildcard ? own.text : host, endpoint.port);
    append(&l->asked, address);
    append(&l->bound, *bound);
    return OK;
}

static bool holds(zmq_msg_t *frame, const void *bytes, size_t length)
{
    return zmq_msg_size(frame) == length && CRYPTO_memcmp(zmq_msg_data(frame), bytes, length) == 0;
}

void listener_check_client(Listener *l)
{
    zmq_msg_t frames[ZAP_FRAMES + 1]; /* The last takes any surplus. */
    for (size_t i = 0; i < LENGTH(frames); i++)
        zmq_msg_init(&frames[i]);
    int n = 0;
    for (bool more = true; more && frame_receive(l->handler, &frames[MIN(n, ZAP_FRAMES)]); n++)
        more = zmq_msg_more(&frames[MIN(n, ZAP_FRAMES)]);
    bool known = n == ZAP_FRAMES && holds(&frames[ZAP_MECHANISM], "CURVE", 5) &&
                 holds(&frames[ZAP_CLIENT_KEY], l->keys.client.public_key, CURVE_KEY_BYTES);
    if (n > 0) {
        zmq_msg_t *id = &frames[ZAP_REQUEST_ID];
        frame_send(l->handler, "1.0", 3, true);
        frame_send(l->handler, zmq_msg_data(id), zmq_msg_size(id), true);
        frame_send(l->handler, known ? "200" : "400", 3, true);
        for (int left = 2; left >= 0; left--) /* Status text, user and metadata. */
            frame_send(l->handler, "", 0, left > 0);
    }
    for (size_t i = 0; i < LENGTH(frames); i++)
        zmq_msg_close(&frames[i]);
}

void listener_close(Listener *l)
{
    socket_close(l->socket);
    socket_close(l->handler);
    string_list_free(&l->asked);
    string_list_free(&l->bound);
    *l = (Listener){0};
}
