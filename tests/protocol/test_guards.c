/* Clients that lack the key or break the rules, each against a transport of the test's own. */
#include <arpa/inet.h>
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/random.h"
#include "protocol/key.h"
#include "protocol/link.h"
#include "protocol/sockets.h"
#include "tests/protocol/loopback.h"

static const char ID[9] = "a\x05", EMPTY_MESSAGE[] = "\x93\x01\x80\x90";

/* Serves for a moment, in which nothing may arrive. */
static void serve_quietly(const Loopback *l)
{
    assert_false(transport_wait(l->server, -1, 0.005).message);
}

static void assert_still_serves(const Loopback *l)
{
    Transport *client = dial(l, 1);
    round_trip(l->server, client);
    transport_close(client);
}

typedef struct {
    void *context;
    Link link;
} RawClient;

static RawClient raw_open(const Loopback *l, bool tcp, const RunKeys *keys, const char id[9])
{
    RawClient raw = {zmq_ctx_new()};
    char *url = tcp ? string_format("tcp://%s", l->address) : string_copy(l->local);
    assert_true(link_open(&raw.link, raw.context, url, id, sizeof ID, keys, false));
    free(url);
    return raw;
}

static void raw_close(RawClient *raw)
{
    link_close(&raw->link);
    zmq_ctx_term(raw->context);
}

static RunKeys keys_in(const char *path)
{
    Error err;
    RunKeys keys;
    assert_ok(key_file_create(path, &err));
    assert_ok(key_file_read(path, &keys, &err));
    return keys;
}

static void a_wrong_key_is_told_so(void **state)
{
    Loopback *l = *state;
    Error err;
    Path wrong = path_join(l->folder.text, "wrong.key");
    Transport *client;
    keys_in(wrong.text);
    assert_ok(transport_dial(&client, l->address, wrong.text, 1, &err));
    say(client, 0, 1);
    WAIT_UNTIL((serve_quietly(l), transport_is_refused(client)));
    assert_non_null(strstr(transport_trouble(client), "key"));
    assert_false(transport_wait(client, -1, 0).message);
    transport_close(client);
    assert_still_serves(l);
}

/* The client claims the id of a peer that is in. */
static void assert_kept_out(const Loopback *l, const RunKeys *keys)
{
    Transport *member = dial(l, 5);
    PeerId peer = round_trip(l->server, member);
    RawClient raw = raw_open(l, true, keys, ID);
    assert_true(frame_send(raw.link.socket, EMPTY_MESSAGE, 4, false));
    WAIT_UNTIL((serve_quietly(l), link_update(&raw.link), raw.link.failed));
    say(l->server, peer, 3);
    expect(member, NULL, 3);
    Text heard;
    assert_false(frames_receive(raw.link.socket, &heard, true));
    raw_close(&raw);
    transport_close(member);
}

static void no_key_gets_nothing(void **state)
{
    assert_kept_out(*state, NULL);
}

static void the_servers_public_key_is_not_enough(void **state)
{
    Loopback *l = *state;
    RunKeys keys = keys_in(path_join(l->folder.text, "own.key").text);
    keys.server = keys_in(l->key.text).server;
    assert_kept_out(l, &keys);
}

static bool has_hung_up(int fd)
{
    char bytes[256];
    ssize_t n = recv(fd, bytes, sizeof bytes, MSG_DONTWAIT);
    return n == 0 || (n < 0 && errno != EAGAIN);
}

static void assert_hangs_up_on(const Loopback *l, const void *bytes, size_t length)
{
    struct sockaddr_in to = {.sin_family = AF_INET,
                             .sin_port = htons(strtol(strchr(l->address, ':') + 1, NULL, 10)),
                             .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(connect(fd, (struct sockaddr *)&to, sizeof to), 0);
    assert_int_equal(send(fd, bytes, length, MSG_NOSIGNAL), length);
    WAIT_UNTIL((serve_quietly(l), has_hung_up(fd)));
    close(fd);
}

static void garbage_is_hung_up_on(void **state)
{
    Loopback *l = *state;
    assert_hangs_up_on(l, "GET / HTTP/1.1\r\n\r\n", 18);
    /* ZMTP's greeting, and then a command of 200 bytes, which is the size of CURVE's first. */
    char bytes[64 + 2 + 200] = {'\xFF', [9] = 0x7F, 3,   1,        'C',   'U',
                                'R',    'V',        'E', [64] = 4, '\xC8'};
    for (uint64_t trial = 0; trial < 10; trial++) {
        for (size_t i = 66; i < sizeof bytes; i++)
            bytes[i] = (char)random_bits(trial, i);
        assert_hangs_up_on(l, bytes, sizeof bytes);
    }
    assert_still_serves(l);
}

/* ZeroMQ applies this one limit before and after the handshake. */
static void an_oversize_frame_ends_its_connection(void **state)
{
    Loopback *l = *state;
    RunKeys keys = keys_in(l->key.text);
    RawClient raw = raw_open(l, true, &keys, ID);
    Message large = {.text = {NEW(char, TCP_FRAME_BYTES + 100), TCP_FRAME_BYTES + 100}};
    Text bytes = message_encode(&large);
    WAIT_UNTIL((serve_quietly(l), link_update(&raw.link), raw.link.connected));
    assert_true(frame_send(raw.link.socket, bytes.data, bytes.length, false));
    zmq_pollitem_t event = {raw.link.monitor, -1, ZMQ_POLLIN, 0};
    WAIT_UNTIL((serve_quietly(l), zmq_poll(&event, 1, 0) > 0));
    raw_close(&raw);
    text_free(&bytes);
    message_free(&large);
    assert_still_serves(l);
}

static Status receive(const Loopback *l, PeerId *peer, Error *err)
{
    Message got;
    WAIT_UNTIL(arrives(l->server, NULL));
    Status status = transport_receive(l->server, peer, &got, err);
    message_free(&got);
    return status;
}

static void malformed_frames_fail_alone(void **state)
{
    Loopback *l = *state;
    Error err;
    Message got;
    PeerId peer;
    RunKeys keys = keys_in(l->key.text);
    assert_int_equal(transport_receive(l->server, &peer, &got, &err), FAILED);
    for (int tcp = 0; tcp < 2; tcp++) {
        RawClient raw = raw_open(l, tcp, tcp ? &keys : NULL, ID);
        frame_send(raw.link.socket, EMPTY_MESSAGE, 2, true);
        frame_send(raw.link.socket, EMPTY_MESSAGE + 2, 2, false);
        frame_send(raw.link.socket, "", 0, false);
        frame_send(raw.link.socket, EMPTY_MESSAGE, 4, false);
        assert_int_equal(receive(l, &peer, &err), FAILED);
        assert_int_equal(receive(l, &peer, &err), FAILED);
        assert_ok(receive(l, &peer, &err));
        assert_int_equal(peer_is_remote(peer), tcp);
        raw_close(&raw);
    }
    RawClient marked = raw_open(l, false, NULL, "a\x05\0\0\0\0\0\0\x80");
    frame_send(marked.link.socket, EMPTY_MESSAGE, 4, false);
    assert_int_equal(receive(l, &peer, &err), FAILED);
    assert_int_equal(peer, 0);
    raw_close(&marked);
}

static void another_protocol_version_is_named_and_can_be_answered(void **state)
{
    Loopback *l = *state;
    Error err;
    PeerId peer;
    RunKeys keys = keys_in(l->key.text);
    RawClient raw = raw_open(l, true, &keys, ID);
    frame_send(raw.link.socket, "\x92\x63\xA1x", 4, false);
    assert_refused(receive(l, &peer, &err), "version 99, and this one version 1");
    assert_ok(transport_send(l->server, peer, &(Message){.type = MESSAGE_STOP}, &err));
    Text heard;
    WAIT_UNTIL((serve_quietly(l), frames_receive(raw.link.socket, &heard, true)));
    assert_memory_equal(heard.data, EMPTY_MESSAGE, 2);
    text_free(&heard);
    raw_close(&raw);
}

/* ZeroMQ itself never reconnects after a peer has spoken another mechanism. */
static void a_client_dials_again_after_a_stranger_held_the_port(void **state)
{
    Loopback *l = *state;
    Error err;
    transport_close(l->server);
    void *context = zmq_ctx_new(), *stranger = socket_open(context, ZMQ_ROUTER, true);
    char *url = string_format("tcp://%s", l->address), *bound;
    assert_int_equal(zmq_bind(stranger, url), 0);
    Transport *client = dial(l, 1);
    WAIT_UNTIL((transport_wait(client, -1, 0.005), transport_is_refused(client)));
    socket_close(stranger);
    zmq_ctx_term(context);
    assert_ok(transport_bind(&l->server, l->local, &err));
    assert_ok(transport_listen(l->server, url, l->key.text, &bound, &err));
    round_trip(l->server, client);
    assert_false(transport_is_refused(client));
    transport_close(client);
    free(bound);
    free(url);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOPBACK_TEST(a_wrong_key_is_told_so),
        LOOPBACK_TEST(no_key_gets_nothing),
        LOOPBACK_TEST(the_servers_public_key_is_not_enough),
        LOOPBACK_TEST(garbage_is_hung_up_on),
        LOOPBACK_TEST(an_oversize_frame_ends_its_connection),
        LOOPBACK_TEST(malformed_frames_fail_alone),
        LOOPBACK_TEST(another_protocol_version_is_named_and_can_be_answered),
        LOOPBACK_TEST(a_client_dials_again_after_a_stranger_held_the_port),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
