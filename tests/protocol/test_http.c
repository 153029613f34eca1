#include <arpa/inet.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "protocol/http.h"
#include "tests/unit.h"

typedef struct {
    const char *reply;
    int listener;
    pthread_t thread;
    char url[64];
} Server;

static void *answer_once(void *context)
{
    Server *server = context;
    char request[4096];
    int peer = accept(server->listener, NULL, NULL);
    if (read(peer, request, sizeof request) > 0)
        send(peer, server->reply, strlen(server->reply), MSG_NOSIGNAL);
    close(peer);
    close(server->listener);
    return NULL;
}

static void start(Server *server, const char *reply)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    *server = (Server){reply, socket(AF_INET, SOCK_STREAM, 0)};
    assert_int_equal(bind(server->listener, (struct sockaddr *)&address, size), 0);
    assert_int_equal(listen(server->listener, 1), 0);
    assert_int_equal(getsockname(server->listener, (struct sockaddr *)&address, &size), 0);
    snprintf(server->url, sizeof server->url, "http://127.0.0.1:%d/", ntohs(address.sin_port));
    assert_int_equal(pthread_create(&server->thread, NULL, answer_once, server), 0);
}

static Status break_a_pipe(void *n_calls, int64_t offset UNUSED, const char *bytes UNUSED,
                           size_t length UNUSED, Error *err UNUSED)
{
    ++*(int *)n_calls;
    raise(SIGPIPE);
    return OK;
}

static void only_the_last_headers_count_and_a_broken_pipe_ends_nothing(void **state UNUSED)
{
    Server server;
    start(&server, "HTTP/1.1 103 Early Hints\r\nETag: early\r\n\r\n"
                   "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nx");
    signal(SIGPIPE, SIG_DFL);
    int n_calls = 0;
    HttpRequest request = {server.url, .stall_seconds = 60, .sink = break_a_pipe,
                           .context = &n_calls};
    Http *http = http_open();
    Error err;
    assert_ok(http_send(http, &request, &err));
    assert_int_equal(n_calls, 1);
    assert_null(http_header(http, "etag"));
    http_close(http);
    pthread_join(server.thread, NULL);
}

/* Only the proxy is given the name, and it goes no further. */
static void a_proxys_refusal_is_named_and_final(void **state UNUSED)
{
    Server proxy;
    start(&proxy, "HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n");
    setenv("https_proxy", proxy.url, true);
    unsetenv("no_proxy");
    unsetenv("NO_PROXY");
    Http *http = http_open();
    Error err;
    HttpRequest request = {"https://service.invalid/", .stall_seconds = 60};
    assert_int_equal(http_send(http, &request, &err), FAILED);
    assert_false(http_may_pass(http));
    assert_non_null(strstr(http_advice(http), "the proxy refused"));
    http_close(http);
    pthread_join(proxy.thread, NULL);
}

static void loopback_is_told_from_names_that_look_like_it(void **state UNUSED)
{
    static const char *const HERE[] = {"http://localhost", "https://LocalHost:1/a:b",
                                       "http://127.1.2.3:80?a", "http://[::1]", "http://[::1]:8/"};
    static const char *const ELSEWHERE[] = {"http://127.0.0.1.invalid/", "http://localhost.invalid",
                                            "http://localhost:1@a.invalid", "http://[::1:1]"};
    for (size_t i = 0; i < LENGTH(HERE); i++)
        assert_true(url_is_loopback(HERE[i]));
    for (size_t i = 0; i < LENGTH(ELSEWHERE); i++)
        assert_false(url_is_loopback(ELSEWHERE[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_last_headers_count_and_a_broken_pipe_ends_nothing),
        cmocka_unit_test(a_proxys_refusal_is_named_and_final),
        cmocka_unit_test(loopback_is_told_from_names_that_look_like_it)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
