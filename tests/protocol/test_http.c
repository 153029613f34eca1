#include <arpa/inet.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "protocol/http.h"
#include "tests/unit.h"

static void *answer_once(void *listener)
{
    static const char REPLY[] = "HTTP/1.1 103 Early Hints\r\nETag: early\r\n\r\n"
                                "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nx";
    char request[4096];
    int peer = accept(*(int *)listener, NULL, NULL);
    if (read(peer, request, sizeof request) > 0)
        send(peer, REPLY, sizeof REPLY - 1, MSG_NOSIGNAL);
    close(peer);
    return NULL;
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
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), n_calls = 0;
    assert_int_equal(bind(listener, (struct sockaddr *)&address, size), 0);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(getsockname(listener, (struct sockaddr *)&address, &size), 0);
    pthread_t server;
    assert_int_equal(pthread_create(&server, NULL, answer_once, &listener), 0);
    signal(SIGPIPE, SIG_DFL);

    char *url = string_format("http://127.0.0.1:%d/", ntohs(address.sin_port));
    HttpRequest request = {url, .stall_seconds = 60, .sink = break_a_pipe, .context = &n_calls};
    Http *http = http_open();
    Error err;
    assert_ok(http_send(http, &request, &err));
    assert_int_equal(n_calls, 1);
    assert_null(http_header(http, "etag"));
    http_close(http);
    pthread_join(server, NULL);
    close(listener);
    free(url);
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
        cmocka_unit_test(loopback_is_told_from_names_that_look_like_it)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
