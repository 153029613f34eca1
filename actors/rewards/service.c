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

/* A web page's first lines say nothing, and its title may. */
static Excerpt gist_of(const Text *reply)
{
    const char *start = reply->data + strspn(reply->data, " \t\r\n");
    const char *title = *start == '<' ? strcasestr(start, "<title>") : NULL;
    if (!title)
        return excerpt_of(reply->data, reply->length);
    title += strlen("<title>");
    char *words = string_format("a web page, \"%.*s\"", (int)MIN(strcspn(title, "<"), 100), title);
    Excerpt gist = excerpt_of(words, strlen(words));
    free(words);
    return gist;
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

/* A URL or a protocol that is wrong shows in the trial, before the run starts. */
static void advise(const Service *s, const Http *http, Outcome outcome, Attempt *attempt)
{
    static const char *const PATHS[PROTOCOL_CUSTOM + 1] = {
        [PROTOCOL_OPENRLHF] = "/get_reward",
        [PROTOCOL_VLLM] = "/classify or /pooling",
        [PROTOCOL_SGLANG] = "/classify",
        [PROTOCOL_TEI] = "/predict",
        [PROTOCOL_OPENAI] = "/v1/chat/completions"};
    const RewardSource *source = s->source;
    const char *protocol = PROTOCOL_NAMES[source->protocol], *path = PATHS[source->protocol];
    long status = http_status(http);
    Text advice = {0};
    if (status == 401 || status == 403)
        text_appendf(&advice, s->n_keys ? "check the key"
                                        : "name the variable that holds its key in token_env");
    else if (http_advice(http))
        text_appendf(&advice, "%s", http_advice(http));
    else if (status / 100 == 3)
        text_appendf(&advice, "if that is the service, set url to it");
    else if (status == 404 && source->served_model)
        text_appendf(&advice, "check served_model, and that url ends with the endpoint's path");
    else if ((status == 404 || status == 405 || status == 501) && path)
        text_appendf(&advice,
                     "url must end with the endpoint's path, which for protocol %s is "
                     "usually %s",
                     protocol, path);
    else if (status == 404 || status == 405 || status == 501)
        text_appendf(&advice, "url must end with the path that takes the POST");
    else if (attempt->is_trial && (outcome == MALFORMED || outcome == REJECTED || status == 500))
        text_appendf(&advice,
                     "check that url is the scoring endpoint, and that it speaks protocol %s",
                     protocol);
    Error cause = attempt->err;
    if (advice.length)
        error_set(&attempt->err, "%s; %s", cause.message, advice.data);
    text_free(&advice);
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
    error_set(&attempt->err, "%s: %s; it sent: %s", url, cause.message, gist_of(reply).text);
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
    error_set(&attempt->err, "%s%s%s", cause.message, has_words ? ": " : "",
              has_words ? gist_of(reply).text : "");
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
    if (outcome != ANSWERED)
        advise(s, http, outcome, attempt);
    text_free(&reply);
    text_free(&body);
    return outcome;
}
