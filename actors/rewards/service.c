#include "actors/rewards/service.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "actors/rewards/answer.h"
#include "base/memory.h"
#include "engines/data/jsonl.h"

/* A shorter value is no key, and hiding it would garble numbers and names. */
enum { SHORTEST_KEY = 6 };

struct Service {
    const RewardSource *source;
    Dialect *dialect;
    char **headers, **keys; /* Each to a NULL. */
    int n_headers, n_keys;
    Text query; /* To add to each URL. */
};

static Status read_key(Service *s, const char *variable, const char *setting, Error *err)
{
    const char *value = variable ? getenv(variable) : NULL;
    /* What is not written like a variable's name may be the key itself. */
    if (!value &&
        !(variable && !variable[strspn(variable, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789")]))
        return bad_input(err, "%s must name an environment variable that is set, not hold the key",
                         setting);
    const char *start = value ? value + strspn(value, " \t\r\n") : "";
    size_t length = strlen(start);
    while (length && isspace((unsigned char)start[length - 1]))
        length--;
    if (!length)
        return bad_input(err, "%s: the environment variable %s is not set", setting, variable);
    if (strcspn(start, "\r\n") < length)
        return bad_input(err, "%s: %s holds more than one line", setting, variable);
    s->keys[s->n_keys++] = text_from(start, length).data;
    return OK;
}

static bool is_header_name(const char *name)
{
    while (isalnum((unsigned char)*name) || *name == '-' || *name == '_')
        name++;
    return !*name;
}

static Status read_query(Service *s, json_t *query, Error *err)
{
    const char *name;
    json_t *variable;
    json_object_foreach(query, name, variable)
    {
        TRY(read_key(s, json_string_value(variable), "query_env", err));
        char *escaped_name = url_escape(name), *escaped = url_escape(s->keys[s->n_keys - 1]);
        s->keys[s->n_keys++] = escaped;
        text_appendf(&s->query, "%s%s=%s", s->query.length ? "&" : "", escaped_name, escaped);
        free(escaped_name);
    }
    return OK;
}

static Status prepare(Service *s, json_t *headers, json_t *query, Error *err)
{
    s->headers[s->n_headers++] = string_copy("Content-Type: application/json");
    if (s->source->token_env) {
        TRY(read_key(s, s->source->token_env, "token_env", err));
        s->headers[s->n_headers++] = string_format("Authorization: Bearer %s", s->keys[0]);
    }
    const char *name;
    json_t *variable;
    json_object_foreach(headers, name, variable)
    {
        if (!is_header_name(name))
            return bad_input(err, "headers_env: \"%s\" is not the name of a header", name);
        TRY(read_key(s, json_string_value(variable), "headers_env", err));
        s->headers[s->n_headers++] = string_format("%s: %s", name, s->keys[s->n_keys - 1]);
    }
    TRY(read_query(s, query, err));
    return dialect_create(&s->dialect, s->source, err);
}

Status service_create(Service **out, const RewardSource *source, Error *err)
{
    json_t *headers = source->headers_env ? json_loads(source->headers_env, 0, NULL) : NULL;
    json_t *query = source->query_env ? json_loads(source->query_env, 0, NULL) : NULL;
    Service *s = NEW(Service, 1);
    s->source = source;
    s->headers = NEW(char *, json_object_size(headers) + 3);
    s->keys = NEW(char *, json_object_size(headers) + 2 * json_object_size(query) + 2);
    Status status = prepare(s, headers, query, err);
    json_decref(query);
    json_decref(headers);
    if (status)
        service_destroy(s);
    else
        *out = s;
    return status;
}

void service_destroy(Service *s)
{
    if (!s)
        return;
    string_list_free(&(StringList){s->headers, s->n_headers});
    string_list_free(&(StringList){s->keys, s->n_keys});
    text_free(&s->query);
    dialect_destroy(s->dialect);
    free(s);
}

bool service_batches(const Service *s, const json_t *question)
{
    return dialect_batches(s->dialect, question);
}

/* The length of the key at `at`, or 0. JSON writers may escape its slashes and other marks. */
static size_t spelled_length(const char *at, size_t length, const char *key)
{
    size_t n = 0;
    for (; *key && n < length; key++) {
        char coded[sizeof "\\u0000"];
        if (at[n] == *key) {
            n++;
        } else if (at[n] != '\\') {
            return 0;
        } else if (n + 1 < length && at[n + 1] == *key) {
            n += 2;
        } else {
            size_t width = (size_t)snprintf(coded, sizeof coded, "\\u%04x", (unsigned char)*key);
            if (length - n < width || strncasecmp(at + n, coded, width) != 0)
                return 0;
            n += width;
        }
    }
    return *key ? 0 : n;
}

/* False if there were none. */
static bool hide_keys(const Service *s, char *bytes, size_t length)
{
    bool found = false;
    for (char **value = s->keys; *value; value++) {
        const char *space = strrchr(*value, ' '), *key = space ? space + 1 : *value; /* "Basic x" */
        bool is_key = strlen(key) >= SHORTEST_KEY;
        for (size_t i = 0; i < length && is_key; i++) {
            size_t n = spelled_length(bytes + i, length - i, key);
            memset(bytes + i, '*', n);
            found |= n > 0;
        }
    }
    return found;
}

static Outcome classify_failure(const Http *http)
{
    long status = http_status(http);
    if (status == 429)
        return THROTTLED;
    if (http_may_pass(http))
        return status == 500 || status / 100 == 2 ? FAULTED : UNAVAILABLE;
    if (status == 400 || status == 413 || status == 422 || status == 424)
        return REJECTED;
    return status / 100 == 2 ? MALFORMED : REFUSED;
}

static Outcome read_reply(const Service *s, const char *url, const Text *reply, Attempt *attempt)
{
    Error cause = {"the reply is not JSON"};
    json_t *body = answer_parse(reply->data, reply->length);
    int n = (int)json_array_size(attempt->questions);
    Status status = body ? dialect_read(s->dialect, body, n, attempt->answers, &cause) : FAILED;
    json_decref(body);
    if (status == OK)
        return ANSWERED;
    error_set(&attempt->err, "%s: %s; it sent: %s", url, cause.message,
              excerpt_of(reply->data, reply->length).text);
    return MALFORMED;
}

/* Keys are hidden only where words may be quoted, as a key's characters could be a score's too. */
static Outcome read_discreetly(const Service *s, const char *url, Text *reply, Attempt *attempt)
{
    Outcome outcome = read_reply(s, url, reply, attempt);
    size_t n = json_array_size(attempt->questions), n_scored = 0;
    while (n_scored < n && !isnan(answer_score(attempt->answers[n_scored])))
        n_scored++;
    if (n_scored == n || !hide_keys(s, reply->data, reply->length))
        return outcome;
    for (size_t i = 0; i < n; i++) {
        json_decref(attempt->answers[i]);
        attempt->answers[i] = NULL;
    }
    return read_reply(s, url, reply, attempt);
}

static Outcome post(const Service *s, Http *http, const Text *body, Text *reply, Attempt *attempt)
{
    const RewardSource *source = s->source;
    const char *url = source->urls.items[attempt->address];
    char *full = s->query.length
                     ? string_format("%s%c%s", url, strchr(url, '?') ? '&' : '?', s->query.data)
                     : string_copy(url);
    HttpRequest request = {.url = full,
                           .headers = (const char *const *)s->headers,
                           .body = body,
                           .reply = reply,
                           .max_reply = (size_t)source->max_reply_bytes,
                           .stall_seconds = (long)ceil(source->timeout) + 1,
                           .total_seconds = source->timeout,
                           .cancel = attempt->cancel};
    Error cause;
    Status status = http_send(http, &request, &cause);
    free(full);
    if (status == OK)
        return read_discreetly(s, url, reply, attempt);
    hide_keys(s, reply->data, reply->length);
    hide_keys(s, cause.message, strlen(cause.message));
    long code = http_status(http);
    bool has_words = code >= 400 && reply->length;
    error_set(&attempt->err, "%s%s%s%s", cause.message, has_words ? ": " : "",
              has_words ? excerpt_of(reply->data, reply->length).text : "",
              code != 401 && code != 403 ? ""
              : s->n_keys                ? "; check the key"
                                         : "; name the variable that holds its key in token_env");
    attempt->retry_after = http_retry_after(http);
    return classify_failure(http);
}

Outcome service_ask(const Service *s, Http *http, Attempt *attempt)
{
    json_t *request;
    if (dialect_write(s->dialect, attempt->questions, &request, &attempt->err))
        return REJECTED;
    Text body = json_serialized(request), reply = text_from("", 0);
    json_decref(request);
    Outcome outcome = post(s, http, &body, &reply, attempt);
    text_free(&reply);
    text_free(&body);
    return outcome;
}
