/* A scheduler's transport on a private socket and on loopback, and a loop that serves it. */
#pragma once

#include <stdlib.h>

#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "protocol/transport.h"
#include "tests/unit.h"

typedef struct {
    Path folder, key;
    char *local, *address;
    Transport *server;
} Loopback;

static inline int loopback_open(void **state)
{
    Error err;
    Loopback *l = NEW(Loopback, 1);
    l->folder = path_join("/tmp", "troupe-test-XXXXXX");
    assert_non_null(mkdtemp(l->folder.text));
    l->key = path_join(l->folder.text, "cluster.key");
    l->local = string_format("ipc://%s/socket", l->folder.text);
    assert_ok(transport_bind(&l->server, l->local, &err));
    assert_ok(transport_listen(l->server, "127.0.0.1:0", l->key.text, &l->address, &err));
    *state = l;
    return 0;
}

static inline int loopback_close(void **state)
{
    Loopback *l = *state;
    transport_close(l->server);
    folder_remove(l->folder.text);
    free(l->local);
    free(l->address);
    free(l);
    return 0;
}

#define LOOPBACK_TEST(name) cmocka_unit_test_setup_teardown(name, loopback_open, loopback_close)

#define WAIT_UNTIL(condition)                                    \
    for (double deadline = clock_seconds() + 120; !(condition);) \
    assert_true(clock_seconds() < deadline)

/* Gives both sides a turn, and says whether `to` has a message. `from` may be NULL. */
static inline bool arrives(Transport *to, Transport *from)
{
    if (from)
        transport_wait(from, -1, 0);
    return transport_wait(to, -1, 0.005).message;
}

static inline void say(Transport *from, PeerId to, int64_t ticket)
{
    Error err;
    assert_ok(transport_send(from, to, &(Message){.ticket = ticket}, &err));
}

/* Returns the sender. */
static inline PeerId expect(Transport *to, Transport *from, int64_t ticket)
{
    Error err;
    Message got;
    PeerId peer;
    WAIT_UNTIL(arrives(to, from));
    assert_ok(transport_receive(to, &peer, &got, &err));
    assert_int_equal(got.ticket, ticket);
    message_free(&got);
    return peer;
}

/* Returns the client's id at the server. */
static inline PeerId round_trip(Transport *server, Transport *client)
{
    say(client, 0, 41);
    PeerId peer = expect(server, client, 41);
    say(server, peer, 42);
    expect(client, server, 42);
    return peer;
}

static inline Transport *dial(const Loopback *l, PeerId self)
{
    Error err;
    Transport *client = NULL;
    assert_ok(transport_dial(&client, l->address, l->key.text, self, &err));
    return client;
}
