#include "protocol/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"

enum { MAX_REDIRECTS = 10, BUFFER_BYTES = 256 << 10 };

struct Http {
    CURL *curl;
    json_t *headers;
    CURLcode result;
};

typedef struct {
    Http *http;
    const HttpRequest *request;
    int64_t received, sent;
    double last_heard;
    Status sink_status;
    Error *err;
} Transfer;

/* Left to curl_easy_init, this is unsafe among threads before libcurl 7.84. */
static void start_library(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

Http *http_open(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_library);
    Http *http = NEW(Http, 1);
    http->curl = curl_easy_init();
    http->headers = json_object();
    return http;
}

/* With CURLOPT_NOSIGNAL, a TLS library's write to a closed connection may raise SIGPIPE. The
 * program's handlers are not ours to change, so the thread holds the signal and then drops it. */
static sigset_t hold_broken_pipes(void)
{
    sigset_t broken, before;
    sigemptyset(&broken);
    sigaddset(&broken, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken, &before);
    return before;
}

static void drop_broken_pipes(const sigset_t *before)
{
    sigset_t broken;
    sigemptyset(&broken);
    sigaddset(&broken, SIGPIPE);
    sigtimedwait(&broken, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, before, NULL);
}

void http_close(Http *http)
{
    if (!http)
        return;
    sigset_t signals = hold_broken_pipes();
    curl_easy_cleanup(http->curl);
    drop_broken_pipes(&signals);
    json_decref(http->headers);
    free(http);
}

long http_status(const Http *http)
{
    long status = 0;
    curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

const char *http_header(const Http *http, const char *name)
{
    return json_member_string(http->headers, name);
}

static size_t on_header(const char *bytes, size_t size, size_t count, void *context)
{
    Transfer *transfer = context;
    transfer->last_heard = clock_seconds();
    Text line = text_from(bytes, size * count);
    char *value = strchr(line.data, ':');
    if (starts_with(line.data, "HTTP/")) { /* Earlier ones were a proxy's, or provisional. */
        json_object_clear(transfer->http->headers);
    } else if (value) {
        *value++ = '\0';
        for (char *c = line.data; *c; c++)
            *c = (char)tolower((unsigned char)*c);
        value += strspn(value, " \t");
        json_object_set_new(transfer->http->headers, line.data,
                            json_stringn(value, strcspn(value, "\r\n")));
    }
    text_free(&line);
    return size * count;
}

static size_t on_body(const char *bytes, size_t size, size_t count, void *context)
{
    Transfer *transfer = context;
    const HttpRequest *request = transfer->request;
    long status = http_status(transfer->http);
    size_t length = size * count;
    if (request->reply && length > request->max_reply - request->reply->length) {
        transfer->sink_status = failure(transfer->err, "%s: the reply is longer than %zu bytes",
                                        request->url, request->max_reply);
    } else if (request->reply) {
        text_append(request->reply, bytes, length);
    } else if (request->sink && status / 100 == 2) {
        int64_t offset = (status == 206 ? request->offset : 0) + transfer->received;
        transfer->sink_status =
            request->sink(request->context, offset, bytes, length, transfer->err);
        transfer->received += (int64_t)length;
    }
    transfer->last_heard = clock_seconds();
    return transfer->sink_status ? 0 : length;
}

static bool is_cancelled(const HttpRequest *request)
{
    return request->cancel && *request->cancel;
}

static int should_abort(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                        curl_off_t sent)
{
    (void)to_get, (void)got, (void)to_send;
    Transfer *transfer = context;
    if (sent != transfer->sent)
        transfer->last_heard = clock_seconds();
    transfer->sent = sent;
    return is_cancelled(transfer->request) ||
           clock_seconds() - transfer->last_heard > (double)transfer->request->stall_seconds;
}

static void configure_route(CURL *curl, const char *url)
{
    const char *file = getenv("SSL_CERT_FILE"), *folder = getenv("SSL_CERT_DIR");
    if (file && *file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, file);
    if (folder && *folder)
        curl_easy_setopt(curl, CURLOPT_CAPATH, folder);
    if (url_is_loopback(url)) /* A proxy would take the address for its own. */
        curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
}

static void configure(CURL *curl, Transfer *transfer, const char *url, const char *token)
{
    const HttpRequest *request = transfer->request;
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "troupe/" TROUPE_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_NOBODY,
                     request->sink || request->reply || request->body ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)BUFFER_BYTES);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, should_abort);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)ceil(1000 * request->total_seconds));
    configure_route(curl, url);
    if (request->body) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body->length);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->body->data ? request->body->data : "");
        curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->put ? "PUT" : NULL);
    }
    if (token && request->user) {
        curl_easy_setopt(curl, CURLOPT_USERNAME, request->user);
        curl_easy_setopt(curl, CURLOPT_PASSWORD, token);
    } else if (token) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token);
    }
    if (request->offset > 0) {
        char *range = string_format("%lld-", (long long)request->offset);
        curl_easy_setopt(curl, CURLOPT_RANGE, range);
        free(range);
    }
}

static struct curl_slist *header_list(const char *const *headers)
{
    /* Left alone, libcurl calls a body a form, and asks for leave before it sends a long one. */
    struct curl_slist *list =
        curl_slist_append(curl_slist_append(NULL, "Content-Type:"), "Expect:");
    list = curl_slist_append(list, "Accept-Encoding: identity"); /* Silence would allow any. */
    for (; headers && *headers; headers++)
        list = curl_slist_append(list, *headers);
    return list;
}

static Status exchange(Http *http, const HttpRequest *request, const char *url, Error *err)
{
    Transfer transfer = {http, request, .last_heard = clock_seconds(), .err = err};
    char detail[CURL_ERROR_SIZE] = "";
    bool trusted = url_same_origin(url, request->url);
    configure(http->curl, &transfer, url, trusted ? request->token : NULL);
    struct curl_slist *headers = header_list(trusted ? request->headers : NULL);
    curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER, headers);
    if (request->reply) {
        text_free(request->reply);
        *request->reply = text_from("", 0);
    }
    json_object_clear(http->headers);
    curl_easy_setopt(http->curl, CURLOPT_ERRORBUFFER, detail);
    sigset_t signals = hold_broken_pipes();
    http->result = curl_easy_perform(http->curl);
    drop_broken_pipes(&signals);
    curl_easy_setopt(http->curl, CURLOPT_ERRORBUFFER, NULL);
    curl_easy_setopt(http->curl, CURLOPT_NOPROGRESS, 1L);
    curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER, NULL);
    curl_slist_free_all(headers);

    TRY(transfer.sink_status);
    if (http->result == CURLE_ABORTED_BY_CALLBACK && is_cancelled(request))
        return failure(err, "%s: no reply in time", request->url);
    if (http->result == CURLE_ABORTED_BY_CALLBACK)
        return failure(err, "%s: no data for %ld s", request->url, request->stall_seconds);
    if (http->result != CURLE_OK)
        return failure(err, "%s: %s", request->url,
                       *detail ? detail : curl_easy_strerror(http->result));
    if (http_status(http) >= 400)
        return failure(err, "%s: HTTP status %ld", request->url, http_status(http));
    return OK;
}

/* Redirects are followed here, not by libcurl, so that one rule decides who sees the token. */
static Status follow(Http *http, const HttpRequest *request, Text *url, Error *err)
{
    for (int hop = 0; hop <= MAX_REDIRECTS; hop++) {
        if (!is_http_url(url->data))
            return failure(err, "%s: not an http:// or https:// address", url->data);
        TRY(exchange(http, request, url->data, err));
        char *next = NULL;
        curl_easy_getinfo(http->curl, CURLINFO_REDIRECT_URL, &next);
        long status = http_status(http);
        if (request->body && status >= 300 &&
            !(next && status >= 307 && url_same_origin(request->url, next)))
            return failure(err, "%s: HTTP status %ld redirects to %s", request->url, status,
                           next ? next : "nowhere");
        if (!next || (request->stop_at && http_header(http, request->stop_at) &&
                      !url_same_origin(url->data, next)))
            return OK;
        text_truncate(url, 0);
        text_append(url, next, strlen(next));
    }
    return failure(err, "%s: more than %d redirects", request->url, MAX_REDIRECTS);
}

Status http_send(Http *http, const HttpRequest *request, Error *err)
{
    Text url = text_from(request->url, strlen(request->url));
    Status status = follow(http, request, &url, err);
    text_free(&url);
    return status;
}

static bool status_may_pass(long status)
{
    return status == 408 || status == 429 || (status >= 500 && status != 501);
}

/* A proxy's refusal of a tunnel, or 0. libcurl reports it as a failure to connect or to receive. */
static long proxy_refusal(const Http *http)
{
    long status = 0;
    curl_easy_getinfo(http->curl, CURLINFO_HTTP_CONNECTCODE, &status);
    return status >= 400 ? status : 0;
}

bool http_may_pass(const Http *http)
{
    if (proxy_refusal(http))
        return status_may_pass(proxy_refusal(http));
    switch (http->result) {
    case CURLE_OK: return status_may_pass(http_status(http));
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL: /* Also a port that speaks no HTTP. */
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_WRITE_ERROR: return false;
    default: return true;
    }
}

const char *http_advice(const Http *http)
{
    if (proxy_refusal(http) || http_status(http) == 407)
        return "the proxy refused; check http_proxy and https_proxy, or list the host in no_proxy";
    switch (http->result) {
    case CURLE_COULDNT_RESOLVE_HOST: return "check the host's name and this machine's network";
    case CURLE_COULDNT_RESOLVE_PROXY: return "check http_proxy and https_proxy";
    case CURLE_COULDNT_CONNECT: return "check the host and the port, and that the server is up";
    case CURLE_URL_MALFORMAT: return "write the address as http://HOST:PORT/PATH";
    case CURLE_UNSUPPORTED_PROTOCOL: return "that port does not speak HTTP; check its number";
    case CURLE_SSL_CONNECT_ERROR: return "if the server has no TLS, write http://";
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE: return "SSL_CERT_FILE names the file of certificates to trust";
    default: return NULL;
    }
}
