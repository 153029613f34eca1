/* Blocking HTTP and HTTPS requests, over libcurl. One thread at a time for each client. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/text.h"
#include "protocol/url.h"

/* Keeps connections open between requests, and remembers the last reply. */
typedef struct Http Http;

/* Receives a successful reply's body in pieces; `offset` is the piece's place in the whole. */
typedef Status HttpSink(void *context, int64_t offset, const char *bytes, size_t length,
                        Error *err);

typedef struct {
    const char *url;
    const char *token;   /* Optional. Sent as a bearer token, and only to the URL's own host. */
    const char *stop_at; /* A redirect to another host that has this header is the reply. */
    int64_t offset;      /* Asks for the body from here on. A server may start at 0 anyway. */
    long stall_seconds;  /* Gives up after this long without a byte. */
    HttpSink *sink;      /* Without this, `reply` or `body`, the request is a HEAD. */
    void *context;

    const char *user; /* Makes the token a password for Basic authentication. */
    /* "Name: value", up to a NULL. They go only where the token does. */
    const char *const *headers;
    const Text *body;          /* Makes this a POST. Only a 307 or 308 on the host redirects it. */
    bool put;                  /* Or a PUT. */
    Text *reply;               /* In place of a sink: becomes the body, whatever the status. */
    size_t max_reply;          /* A longer one is a failure. */
    double total_seconds;      /* If set, gives up after this long in all. */
    const atomic_bool *cancel; /* Once another thread sets it, the request fails within a second. */
} HttpRequest;

Http *http_open(void);
void http_close(Http *http); /* Accepts NULL. */

/* Fails unless a whole reply arrives with a status below 400. */
Status http_send(Http *http, const HttpRequest *request, Error *err);
long http_status(const Http *http);                          /* 0 if nothing answered. */
const char *http_header(const Http *http, const char *name); /* In lower case; NULL if absent. */
/* Whether the last request's failure may pass, unlike a refusal or a bad certificate. */
bool http_may_pass(const Http *http);
/* What to do about the last request's failure to get an answer; NULL if nothing is known. */
const char *http_advice(const Http *http);
double http_retry_after(const Http *http); /* The seconds that the server asked for, or -1. */
/* After a failure that may pass, waits and returns true. The wait is the server's choice,
 * or else doubles with the number of `failures` in a row. */
bool http_wait_to_retry(const Http *http, int failures);
