#include <sys/stat.h>

#include "base/random.h"
#include "protocol/endpoint.h"
#include "protocol/sockets.h"
#include "tests/protocol/loopback.h"

static void a_remote_peer_never_poses_as_a_local_one(void **state)
{
    Loopback *l = *state;
    Error err;
    Transport *local, *remote = dial(l, 7);
    assert_ok(transport_connect(&local, l->local, 7, &err));
    PeerId near = round_trip(l->server, local), far = round_trip(l->server, remote);
    assert_true(near == 7 && !peer_is_remote(near) && peer_is_remote(far));
    say(l->server, near, 1);
    say(l->server, far, 2);
    expect(local, NULL, 1);
    expect(remote, NULL, 2);
    assert_null(transport_trouble(remote));
    PeerId random = peer_random();
    assert_true(random > INT32_MAX && !peer_is_remote(random) && random != peer_random());
    transport_close(local);
    transport_close(remote);
}

static void pass_whole(Transport *from, PeerId peer, Transport *to, const Message *sent)
{
    Error err;
    Message got;
    assert_ok(transport_send(from, peer, sent, &err));
    WAIT_UNTIL(arrives(to, from));
    assert_ok(transport_receive(to, NULL, &got, &err));
    assert_int_equal(got.text.length, sent->text.length);
    assert_memory_equal(got.text.data, sent->text.data, sent->text.length);
    message_free(&got);
}

static void messages_of_any_size_cross_whole(void **state)
{
    Loopback *l = *state;
    Transport *client = dial(l, 1);
    PeerId peer = round_trip(l->server, client);
    Message message = {.text = {NEW(char, 5 << 20), 5 << 20}};
    for (size_t i = 0; i < message.text.length; i++)
        message.text.data[i] = (char)random_bits(3, i);
    pass_whole(l->server, peer, client, &message);
    pass_whole(client, 0, l->server, &message);
    for (size_t short_of_a_frame = 0; short_of_a_frame < 24; short_of_a_frame++) {
        message.text.length = TCP_FRAME_BYTES - short_of_a_frame;
        pass_whole(l->server, peer, client, &message);
        pass_whole(client, 0, l->server, &message);
    }
    message_free(&message);
    transport_close(client);
}

static void a_busy_socket_does_not_starve_the_other(void **state)
{
    Loopback *l = *state;
    Error err;
    Transport *local, *remote = dial(l, 1);
    assert_ok(transport_connect(&local, l->local, 2, &err));
    say(remote, 0, 5);
    for (int i = 0; i < 100; i++)
        say(local, 0, 5);
    /* The private socket always has more, even during the other's handshake. */
    WAIT_UNTIL((say(local, 0, 5), peer_is_remote(expect(l->server, remote, 5))));
    transport_close(local);
    transport_close(remote);
}

static void a_client_outlives_its_scheduler_and_keeps_only_its_newest_message(void **state)
{
    Loopback *l = *state;
    Error err;
    Transport *client = dial(l, 1);
    PeerId peer = round_trip(l->server, client);
    say(l->server, peer, 9);
    transport_flush(l->server, 60);
    transport_close(l->server);
    WAIT_UNTIL((transport_wait(client, -1, 0.005), transport_trouble(client)));
    expect(client, NULL, 9);
    assert_non_null(strstr(transport_trouble(client), "nothing listens"));
    for (int ticket = 1; ticket <= 50; ticket++)
        say(client, 0, ticket);

    char *bound;
    assert_ok(transport_bind(&l->server, l->local, &err));
    assert_ok(transport_listen(l->server, l->address, l->key.text, &bound, &err));
    assert_string_equal(bound, l->address);
    assert_true(expect(l->server, client, 50) == peer);
    assert_null(transport_trouble(client));
    free(bound);
    transport_close(client);
}

static void a_new_connection_takes_over_its_id(void **state)
{
    Loopback *l = *state;
    Transport *old = dial(l, 1);
    PeerId peer = round_trip(l->server, old);
    Transport *new = dial(l, 1);
    assert_true(round_trip(l->server, new) == peer);
    transport_close(old);
    transport_close(new);
}

static void listening_is_safe_to_repeat_and_to_get_wrong(void **state)
{
    Loopback *l = *state;
    Error err;
    Transport *other;
    char *bound, *second = string_format("%s2", l->local);
    const char *key = l->key.text;
    assert_ok(transport_listen(l->server, "127.0.0.1:0", key, &bound, &err));
    assert_string_equal(bound, l->address);
    free(bound);

    assert_ok(transport_bind(&other, second, &err));
    const char *bad[] = {"",           "7000",         ":7000",          "127.0.0.1",
                         "127.0.0.1:", "::1:7000",     "[::1:700",       "[]:70",
                         "a;b:70",     "ipc://a:7000", "127.0.0.1:65536"};
    for (size_t i = 0; i < LENGTH(bad); i++)
        assert_refused(transport_listen(other, bad[i], key, &bound, &err), "HOST:PORT");
    assert_refused(transport_listen(other, l->address, key, &bound, &err), "another port");
    Path lost = path_join(l->folder.text, "absent/key");
    assert_refused(transport_listen(other, "127.0.0.1:0", lost.text, &bound, &err), lost.text);

    Transport *client;
    assert_ok(transport_listen(other, "tcp://localhost:0", key, &bound, &err));
    assert_true(starts_with(bound, "localhost:"));
    assert_ok(transport_dial(&client, bound, key, 1, &err));
    round_trip(other, client);
    transport_close(client);
    transport_close(other);
    free(bound);
    free(second);
}

static void addresses_are_read_as_people_write_them(void **state UNUSED)
{
    Error err;
    Endpoint e;
    assert_ok(endpoint_resolve(&e, "*:0", &err));
    assert_true(e.wildcard && !e.ipv6 && e.port == 0);
    assert_ok(endpoint_resolve(&e, "tcp://[::]:7000", &err));
    assert_true(e.wildcard && e.ipv6 && e.port == 7000);
    assert_ok(endpoint_resolve(&e, "[::1]:65535", &err));
    assert_true(e.loopback && e.ipv6);
    char *text = endpoint_format("", e.host.text, e.port);
    assert_string_equal(text, "[::1]:65535");
    free(text);
    assert_true(is_endpoint("node1:7000") && !is_endpoint("runs/12:30") && !is_endpoint("runs"));
}

static void a_key_is_private_and_survives_copying(void **state)
{
    Loopback *l = *state;
    Error err;
    struct stat info;
    assert_true(stat(l->key.text, &info) == 0 && (info.st_mode & 0777) == 0600);
    Text key;
    assert_ok(file_read(l->key.text, 100, &key, &err));
    char *pasted = string_format("\xEF\xBB\xBF  %.32s\r\n%.32s \r\n\r\n", key.data, key.data + 32);
    assert_ok(file_write(l->key.text, pasted, strlen(pasted), &err));
    Transport *client = dial(l, 1);
    round_trip(l->server, client);
    transport_close(client);

    assert_ok(file_write(l->key.text, key.data, 63, &err));
    assert_refused(transport_dial(&client, l->address, l->key.text, 1, &err), "is no key file");
    text_truncate(&key, 16);
    assert_null(strstr(err.message, key.data));
    assert_refused(transport_dial(&client, l->address, NULL, 1, &err), "--key-file");
    text_free(&key);
    free(pasted);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOPBACK_TEST(a_remote_peer_never_poses_as_a_local_one),
        LOOPBACK_TEST(messages_of_any_size_cross_whole),
        LOOPBACK_TEST(a_busy_socket_does_not_starve_the_other),
        LOOPBACK_TEST(a_client_outlives_its_scheduler_and_keeps_only_its_newest_message),
        LOOPBACK_TEST(a_new_connection_takes_over_its_id),
        LOOPBACK_TEST(listening_is_safe_to_repeat_and_to_get_wrong),
        cmocka_unit_test(addresses_are_read_as_people_write_them),
        LOOPBACK_TEST(a_key_is_private_and_survives_copying),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
